use std::collections::BTreeMap;

use tokio::sync::Mutex;

/// A mock payment provider. Like a real one, it knows nothing of tokens, and pays once per
/// idempotency key.
#[derive(Default)]
pub struct Provider(Mutex<BTreeMap<String, i64>>);

impl Provider {
    /// Returns a receipt.
    pub async fn pay(&self, idempotency_key: &str, amount: i64) -> String {
        self.0.lock().await.entry(idempotency_key.to_owned()).or_insert(amount);
        format!("receipt for {idempotency_key}")
    }

    /// The amounts that have been paid out.
    pub async fn paid(&self) -> Vec<i64> {
        self.0.lock().await.values().copied().collect()
    }
}
