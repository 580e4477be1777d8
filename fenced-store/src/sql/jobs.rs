//! The statements on records of jobs.

use sqlx::Pool;

use super::SqlDatabase;
use super::dialect::{Dialect, row_of};
use super::rows::select_number;
use crate::{Job, Result, Store};

impl Job {
    /// [`is_done_in`](Self::is_done_in) the store that is on this pool. Cancel-safe.
    pub async fn is_done<DB: SqlDatabase>(&self, pool: &Pool<DB>) -> Result<bool> {
        self.is_done_in(&Store::open(pool.clone()).await?).await
    }
}

pub(super) fn count<DB: Dialect>(site: &DB::Site, job: &Job) -> String {
    let (row, key) = (row_of::<DB>(job.namespace(), job.name()), DB::bytes(job.key().as_bytes()));
    select_number(&format!(
        "SELECT COUNT(*) FROM {site}.fenced_jobs WHERE {row} AND job_key = {key}"
    ))
}

pub(super) fn insert<DB: Dialect>(site: &DB::Site, job: &Job, number: i64) -> String {
    format!(
        "INSERT INTO {site}.fenced_jobs (namespace, name, job_key, number) \
         VALUES ('{}', {}, {}, {number})",
        job.namespace(),
        DB::bytes(job.name().as_bytes()),
        DB::bytes(job.key().as_bytes()),
    )
}
