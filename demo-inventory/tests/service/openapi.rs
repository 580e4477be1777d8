//! The OpenAPI document tells the truth.

use anyhow::{Result, ensure};
use fenced_tests::runner::{Need, Suite};
use fenced_tests::servers::{Sandbox, find_program};

use crate::rig;

pub fn register(suite: &mut Suite) {
    let name = "openapi::schemathesis_finds_no_mismatch";
    suite.case(name, &[Need::Program("schemathesis")], schemathesis_finds_no_mismatch);
}

async fn schemathesis_finds_no_mismatch() -> Result<()> {
    let instance = rig::plain().await?;
    let sandbox = Sandbox::new("schemathesis")?;
    sandbox.write("schemathesis.toml", include_str!("schemathesis.toml"))?;
    let mut command = std::process::Command::new(find_program("schemathesis")?);
    command.args(["run", &format!("http://{}/openapi.json", instance.address())]);
    sandbox.spawn(command.env("no_proxy", "*"))?;
    ensure!(sandbox.wait().await?.is_some_and(|status| status.success()), "{}", sandbox.log());
    Ok(())
}
