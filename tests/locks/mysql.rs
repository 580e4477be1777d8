//! The MySQL back end.

use anyhow::{Result, ensure};
use fenced_tests::runner::Suite;
use fenced_tests::servers::{Kind, Link};
use lock_core::sql::{Dialect, schema};

use crate::conformance;
use crate::sql::routines::{apply, data_role};
use crate::sql::{self, attach, cases, connect, cycle, database, integer};

pub fn register(suite: &mut Suite) {
    conformance::single_node(suite, Kind::MySql);
    sql::register::<sqlx::MySql>(suite, Kind::MySql);
    sql::server::register(suite, Kind::MySql);
    sql::releases::register(suite, Kind::MySql);
    cases!(
        suite,
        Kind::MySql,
        [
            an_account_with_the_first_releases_grants_goes_on_working,
            the_first_releases_exchange_works_in_a_new_database,
        ]
    );
}

/// Installs procedures with the names of the first release's, and returns a login that has just
/// those. Their exchange draws every thousandth number.
async fn set_up_as_first_released(kind: Kind, link: &Link) -> Result<Link> {
    let (role, grants) = data_role(kind, link).await?;
    let script = [schema(Dialect::MySql), &grants]
        .concat()
        .replace("fenced_lock_exchange_2", "fenced_lock_exchange")
        .replace("fenced_lock_writable", "fenced_lock_hand_on")
        .replace("LAST_INSERT_ID(1)", "LAST_INSERT_ID(1000)")
        .replace("LAST_INSERT_ID(number + 1)", "LAST_INSERT_ID(number + 1000)");
    apply(kind, link, &script).await.map(|()| role)
}

async fn uses_the_older_exchange(locks: &lock_core::Locks) -> Result<bool> {
    let first = cycle(locks, "a").await?;
    Ok(cycle(locks, "a").await? - first >= 1000)
}

async fn an_account_with_the_first_releases_grants_goes_on_working(kind: Kind) -> Result<()> {
    let link = database(kind).await?;
    let role = set_up_as_first_released(kind, &link).await?;
    let name = format!("data_{}", link.database_name());
    ensure!(uses_the_older_exchange(&connect(&role).await?).await?);
    ensure!(uses_the_older_exchange(&attach(link.to_string()).await?).await?);

    ensure!(!uses_the_older_exchange(&connect(&link).await?).await?, "the owner did not upgrade");
    ensure!(uses_the_older_exchange(&connect(&role).await?).await?);
    // Now it sees the new procedures, and still may not call them.
    link.execute(&format!("GRANT SELECT ON *.* TO {name}")).await?;
    ensure!(uses_the_older_exchange(&connect(&role).await?).await?);

    apply(kind, &link, &lock_core::sql::grants(Dialect::MySql, &name)?).await?;
    ensure!(!uses_the_older_exchange(&connect(&role).await?).await?);
    Ok(())
}

async fn the_first_releases_exchange_works_in_a_new_database(kind: Kind) -> Result<()> {
    let link = database(kind).await?;
    let _guard = connect(&link).await?.lock("a").await?;
    let grant = link.query_text("SELECT HEX(grant_id) FROM fenced_locks").await?;
    link.execute(&format!(
        r#"CALL fenced_lock_exchange('default', '', '[["release","61","{grant}"]]')"#
    ))
    .await?;
    ensure!(integer(&link, "count(*) FROM fenced_locks").await? == 0);
    Ok(())
}
