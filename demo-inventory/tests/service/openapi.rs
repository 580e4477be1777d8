//! The OpenAPI document tells the truth.

use std::time::Duration;

use anyhow::{Result, ensure};
use fenced_tests::eventually_within;
use fenced_tests::runner::{Need, Suite};
use fenced_tests::servers::{Sandbox, find_program};

use crate::rig;

/// Generating the requests takes a lot of CPU, which a busy machine hands out slowly.
const LIMIT: Duration = Duration::from_secs(480);

pub fn register(suite: &mut Suite) {
    let (name, needs) =
        ("openapi::schemathesis_finds_no_mismatch", [Need::Program("schemathesis")]);
    suite.case_within(LIMIT, name, &needs, schemathesis_finds_no_mismatch);
}

async fn schemathesis_finds_no_mismatch() -> Result<()> {
    let instance = rig::plain().await?;
    let sandbox = Sandbox::new("schemathesis")?;
    sandbox.write("schemathesis.toml", include_str!("schemathesis.toml"))?;
    let mut command = std::process::Command::new(find_program("schemathesis")?);
    command.args(["run", &format!("http://{}/openapi.json", instance.address())]);
    sandbox.spawn(command.env("no_proxy", "*"))?;
    let status = eventually_within(LIMIT, "it ends", || sandbox.wait()).await?;
    ensure!(status.success(), "{}", sandbox.log());

    // Some valid input gets 422, so a schema whose every instance did would go unnoticed above.
    let creations = ["/items/{sku}", "/accounts/{id}", "/orders"].map(|route| (route, 201));
    let changes =
        ["/items/{sku}/restocks", "/accounts/{id}/debits", "/accounts/{id}/credits", "/transfers"];
    for (route, status) in creations.into_iter().chain(changes.map(|route| (route, 404))) {
        let series =
            format!(r#"inventory_request_seconds_count{{route="{route}",status="{status}"}}"#);
        ensure!(instance.client().metric(&series).await? > 0.0, "{route} accepted no body");
    }
    Ok(())
}
