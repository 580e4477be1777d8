//! Going through all of a namespace's fences, with a bound on the work of each statement.

use lock_core::Namespace;

use super::dialect::{Dialect, Row, list};
use super::rows::number_in;
use super::storage::SqlStorage;
use crate::Result;

/// How many fences one statement prunes, which bounds the time for which it holds their locks.
const PRUNE_CHUNK: usize = 500;

impl<DB: Dialect> SqlStorage<DB> {
    /// Conditions that each cover about a [page](Dialect::PAGE) of fences, and together every name.
    pub async fn pages(&self, namespace: &Namespace) -> Result<Vec<String>> {
        let (site, mut pages, mut start) = (&self.site, Vec::new(), Vec::new());
        loop {
            let rest = format!("namespace = '{namespace}' AND name >= {}", DB::bytes(&start));
            let next = format!(
                "SELECT name, number, NULL FROM {site}.fenced_fences WHERE {rest} \
                 ORDER BY name LIMIT 1 OFFSET {}",
                DB::PAGE
            );
            let Some((Some(next), ..)) = self.run(next).await?.pop() else {
                pages.push(rest);
                return Ok(pages);
            };
            pages.push(format!("{rest} AND name < {}", DB::bytes(&next)));
            start = next;
        }
    }

    /// The fence with the highest number up to `limit`, or a row of 0 with no name.
    pub async fn highest_in(&self, pages: &[String], limit: i64) -> Result<Row> {
        let (site, mut highest) = (&self.site, Row::default());
        for page in pages {
            let sql = format!(
                "SELECT name, number, NULL FROM {site}.fenced_fences \
                 WHERE {page} AND number <= {limit} ORDER BY number DESC LIMIT 1"
            );
            let found = self.run(sql).await?.pop();
            highest = found.filter(|found| found.1 > highest.1).unwrap_or(highest);
        }
        Ok(highest)
    }

    /// Deletes the idle fences of one page up to `floor`, which has been committed.
    pub async fn prune_page(&self, namespace: &Namespace, page: &str, floor: i64) -> Result<u64> {
        let site = &self.site;
        // With no limit of its own, MySQL would apply the session's.
        let idle = format!(
            "SELECT name, number, NULL FROM {site}.fenced_fences \
             WHERE {page} AND number <= {floor} AND {} ORDER BY name LIMIT {}",
            DB::is_idle(site),
            i64::MAX,
        );
        let names: Vec<_> = self.run(idle).await?.into_iter().filter_map(|row| row.0).collect();
        let mut pruned = 0;
        for names in names.chunks(PRUNE_CHUNK) {
            // Without the range, Postgres scans the whole namespace if its statistics have it small.
            // A failover since the floor was raised may have lost that, and then no row may go.
            let chunk = format!(
                "namespace = '{namespace}' AND name BETWEEN {} AND {} AND name IN ({}) \
                 AND number <= {floor} AND {floor} <= \
                 (SELECT number FROM {site}.fenced_floors WHERE namespace = '{namespace}')",
                DB::bytes(&names[0]),
                DB::bytes(&names[names.len() - 1]),
                list(names, ", ", |name| DB::bytes(name))
            );
            pruned += number_in(self.write(DB::delete(site, &chunk)).await?).unsigned_abs();
        }
        Ok(pruned)
    }
}
