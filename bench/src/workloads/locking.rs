//! Tasks that acquire and release.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use fenced_tests::servers::Kind;
use futures_util::future::join_all;
use parking_lot::Mutex;

use crate::load::{self, Sample, Worker};
use crate::peers::{Client, Lock, Recipe};
use crate::report::Outcome;
use crate::rig::Rig;
use crate::rounds::{self, Pace, Side};

/// Who takes which names.
#[derive(Clone, Copy)]
pub struct Shape {
    clients: usize,
    tasks_per_client: usize,
    /// Whether all want one name. Otherwise each task has its own.
    contended: bool,
    /// How long each holder works.
    hold: Duration,
}

impl Shape {
    pub const SOLO: Self =
        Self { clients: 1, tasks_per_client: 1, contended: false, hold: Duration::ZERO };
    pub const SPREAD: Self = Self { tasks_per_client: 64, ..Self::SOLO };
    pub const CONTENDED: Self = Self { clients: 16, contended: true, ..Self::SOLO };
    pub const WORKING: Self = Self { hold: Duration::from_millis(2), ..Self::CONTENDED };
}

pub async fn against(
    rig: &mut Rig,
    backend: Kind,
    shape: Shape,
    [ours, theirs]: [Recipe; 2],
    pace: Pace,
) -> Result<Outcome> {
    let our_side = Crowd::gather(rig, backend, shape, ours).await?;
    let their_side = Crowd::gather(rig, backend, shape, theirs).await?;
    let unit = if shape.contended { "hand-offs/s" } else { "cycles/s" };
    Ok(Outcome::new(theirs.name(), unit, rounds::duel(our_side, their_side, pace).await?))
}

/// The contended workload, on a server that has just served the spread one.
pub async fn after_burst(rig: &mut Rig, backend: Kind, pace: Pace) -> Result<Outcome> {
    exercise(rig, backend, Shape::SPREAD, Recipe::Fenced, pace.length).await?;
    against(rig, backend, Shape::CONTENDED, [Recipe::Fenced, Recipe::peer(backend)], pace).await
}

/// Hand-offs with 1,000 waiters against hand-offs with 100.
pub async fn waiters(rig: &mut Rig, backend: Kind, pace: Pace) -> Result<Outcome> {
    let queue = |tasks_per_client| Shape { clients: 10, tasks_per_client, ..Shape::CONTENDED };
    let long = Crowd::gather(rig, backend, queue(100), Recipe::Fenced).await?;
    let short = Crowd::gather(rig, backend, queue(10), Recipe::Fenced).await?;
    let figures = rounds::duel(long, short, pace).await?;
    Ok(Outcome::new("100 waiters, not 1,000", "hand-offs/s", figures))
}

/// Runs the server through the code of both sides, so that its compiler has seen all of it.
pub async fn warm(rig: &mut Rig, backend: Kind, length: Duration) -> Result<()> {
    for (shape, part) in [(Shape::SPREAD, 0.3), (Shape::CONTENDED, 0.15)] {
        for recipe in [Recipe::Fenced, Recipe::peer(backend)] {
            exercise(rig, backend, shape, recipe, length.mul_f64(part)).await?;
        }
    }
    Ok(())
}

/// Loads the server, and measures nothing.
async fn exercise(
    rig: &mut Rig,
    backend: Kind,
    shape: Shape,
    recipe: Recipe,
    length: Duration,
) -> Result<()> {
    let mut crowd = Crowd::gather(rig, backend, shape, recipe).await?;
    let ran = crowd.run(length).await;
    crowd.close().await;
    ran.map(drop)
}

struct Crowd {
    clients: Vec<Box<dyn Client>>,
    tasks: Vec<Task>,
}

impl Crowd {
    async fn gather(rig: &mut Rig, backend: Kind, shape: Shape, recipe: Recipe) -> Result<Self> {
        let place = rig.place(backend).await?;
        // Peers have no namespaces, and must not meet the history of an earlier row's names.
        let prefix = format!("{:08x}", fastrand::u32(..));
        let shared =
            Arc::new(Mutex::new(Witness { others: recipe.holders() - 1, ..Witness::default() }));
        let (mut clients, mut tasks) = (Vec::new(), Vec::new());
        for _ in 0..shape.clients {
            let client = recipe.connect(&place).await?;
            for _ in 0..shape.tasks_per_client {
                let id = tasks.len();
                let (name, witness) =
                    if shape.contended { (0, shared.clone()) } else { (id, Arc::default()) };
                let lock = client.prepare(&format!("{prefix}-{name}")).await?;
                tasks.push(Task { id, lock, witness, shape });
            }
            clients.push(client);
        }
        Ok(Self { clients, tasks })
    }
}

impl Side for Crowd {
    async fn run(&mut self, length: Duration) -> Result<Sample> {
        load::drive(&mut self.tasks, length).await
    }

    async fn close(self) {
        join_all(self.clients.iter().map(|client| client.close())).await;
    }
}

struct Task {
    id: usize,
    lock: Box<dyn Lock>,
    witness: Arc<Mutex<Witness>>,
    shape: Shape,
}

impl Worker for Task {
    async fn step(&mut self) -> Result<bool> {
        let token = self.lock.acquire().await?;
        let new_owner = self.witness.lock().enter(self.id, token)?;
        if !self.shape.hold.is_zero() {
            tokio::time::sleep(self.shape.hold).await;
        } else if self.shape.contended {
            // Lets the others run, so that a second holder would be caught inside.
            tokio::task::yield_now().await;
        }
        self.witness.lock().inside -= 1;
        self.lock.release().await?;
        // A holder that takes its own lock again has handed nothing over.
        Ok(new_owner || !self.shape.contended)
    }
}

/// Sees every grant of one name.
#[derive(Default)]
struct Witness {
    inside: usize,
    /// How many may be inside when another enters.
    others: usize,
    owner: Option<usize>,
    token: Option<i64>,
}

impl Witness {
    /// Checks a grant, and says whether the lock has changed hands.
    fn enter(&mut self, owner: usize, token: Option<i64>) -> Result<bool> {
        ensure!(self.inside <= self.others, "too many tasks held one lock at once");
        if let (Some(earlier), Some(token)) = (self.token, token) {
            ensure!(token > earlier, "token {token} was granted after token {earlier}");
        }
        (self.inside, self.token) = (self.inside + 1, token);
        Ok(self.owner.replace(owner) != Some(owner))
    }
}

#[cfg(test)]
mod tests {
    use async_trait::async_trait;

    use super::*;

    /// Lets everyone in, always with the same token.
    struct Broken(Option<i64>);

    #[async_trait]
    impl Lock for Broken {
        async fn acquire(&mut self) -> Result<Option<i64>> {
            Ok(self.0)
        }

        async fn release(&mut self) -> Result<()> {
            Ok(())
        }
    }

    fn tasks(token: Option<i64>) -> [Task; 2] {
        let witness = Arc::<Mutex<Witness>>::default();
        [0, 1].map(|id| Task {
            id,
            lock: Box::new(Broken(token)),
            witness: witness.clone(),
            shape: Shape::CONTENDED,
        })
    }

    #[tokio::test]
    async fn two_holders_at_once_fail_the_run() {
        let [mut first, mut second] = tasks(None);
        let error = tokio::try_join!(first.step(), second.step()).unwrap_err();
        assert_eq!(error.to_string(), "too many tasks held one lock at once");
    }

    #[tokio::test]
    async fn a_token_that_does_not_rise_fails_the_run() {
        let [mut first, mut second] = tasks(Some(7));
        first.step().await.unwrap();
        assert_eq!(
            second.step().await.unwrap_err().to_string(),
            "token 7 was granted after token 7"
        );
    }

    #[tokio::test]
    async fn only_changes_of_owner_count_under_contention() {
        let [mut first, mut second] = tasks(None);
        first.step().await.unwrap();
        assert!(!first.step().await.unwrap());
        assert!(second.step().await.unwrap());
    }
}
