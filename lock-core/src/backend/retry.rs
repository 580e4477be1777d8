//! The one retry that a back end makes by itself. All others are the client's.

/// Sends a request that is safe to repeat, and once more if it met a dead connection.
///
/// A kept connection may have died at any time since its last use, and only a request finds that
/// out. Without this, the first call after a server's restart would fail although the server is up.
/// `request` must not use a connection on which it has failed.
pub(super) async fn on_dead_connection<T, E, F: Future<Output = Result<T, E>>>(
    request: impl Fn() -> F,
    was_dead: impl FnOnce(&E) -> bool,
) -> Result<T, E> {
    match request().await {
        Err(error) if was_dead(&error) => {}
        outcome => return outcome,
    }
    request().await
}
