//! One task's puts of a 10 MiB object, with the guard and without.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use fenced_store::object_store::{ObjectStore, ObjectStoreExt, WriteMultipart};
use fenced_store::{Claim, ObjectDb, Store};
use fenced_tests::servers::Kind;
use lock_core::Locks;

use crate::load::{self, Sample, Worker};
use crate::report::Outcome;
use crate::rig::Rig;
use crate::rounds::{self, Pace, Side};

const SIZE: usize = 10 << 20;
const KEY: &str = "report";

/// The peer puts the object whole or in two parts at once, whichever a trial finds faster.
pub async fn against_unguarded(rig: &mut Rig, pace: Pace) -> Result<Outcome> {
    let (ours, theirs) = (rig.place(Kind::S3).await?.link, rig.place(Kind::S3).await?.link);
    let guard = Locks::connect("memory://").await?.lock(KEY).await?;
    let claim =
        Store::new(ours.to_string().parse::<ObjectDb>()?).await?.claim(guard.token()).await?;

    let plain = theirs.plain_objects()?;
    let (mut whole, mut parts) = (writer(Way::Whole(plain.clone())), writer(Way::Parts(plain)));
    let (one, two) = rounds::compare(&mut whole, &mut parts, Pace { rounds: 1, ..pace }).await?;
    let (peer, theirs) = match one.value >= two.value {
        true => ("plain put", whole),
        false => ("multipart put", parts),
    };
    let figures = rounds::duel(writer(Way::Guarded(claim)), theirs, pace).await?;
    Ok(Outcome::new(peer, "puts/s", figures))
}

enum Way {
    Guarded(Claim<ObjectDb>),
    Whole(Arc<dyn ObjectStore>),
    Parts(Arc<dyn ObjectStore>),
}

struct Writer {
    way: Way,
    /// It puts these in turn, so that a put that did nothing would show.
    versions: [Bytes; 2],
}

fn writer(way: Way) -> Vec<Writer> {
    let mut bytes = vec![0; SIZE + 1];
    fastrand::fill(&mut bytes);
    let bytes = Bytes::from(bytes);
    vec![Writer { way, versions: [bytes.slice(..SIZE), bytes.slice(1..)] }]
}

impl Worker for Writer {
    async fn step(&mut self) -> Result<bool> {
        self.versions.reverse();
        let bytes = self.versions[0].clone();
        match &mut self.way {
            Way::Guarded(claim) => {
                let mut tx = claim.begin().await?;
                tx.put(KEY, bytes).await?;
                tx.commit().await?;
            }
            Way::Whole(store) => drop(store.put(&KEY.into(), bytes.into()).await?),
            Way::Parts(store) => {
                let mut upload = WriteMultipart::new(store.put_multipart(&KEY.into()).await?);
                upload.put(bytes);
                upload.finish().await?;
            }
        }
        Ok(true)
    }
}

impl Side for Vec<Writer> {
    async fn run(&mut self, length: Duration) -> Result<Sample> {
        let sample = load::drive(self, length).await?;
        for Writer { way, versions } in self {
            let stored = match way {
                Way::Guarded(claim) => claim.read().await?.get(KEY).await?.context("no object")?,
                Way::Whole(store) | Way::Parts(store) => {
                    store.get(&KEY.into()).await?.bytes().await?
                }
            };
            ensure!(stored == versions[0], "the stored object is not the last one put");
        }
        Ok(sample)
    }

    async fn close(self) {}
}
