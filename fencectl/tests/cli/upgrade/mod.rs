//! Today's programs on the data of the released ones, and beside them. `tests/build-release` builds
//! the released programs.

mod data;
mod side_by_side;

use std::path::{Path, PathBuf};

use anyhow::Result;
use fenced_tests::runner::{Need, Suite};
use fenced_tests::servers::{self, Kind, Link, USER, find_program};
use fenced_tests::service::Instance;

use crate::rig::{FENCECTL, Process, Rig, demo_inventory};

const RELEASED_FENCECTL: &str = "released-fencectl";
const RELEASED_DEMO: &str = "released-demo-inventory";

pub fn register(suite: &mut Suite) {
    data::register(suite);
    side_by_side::register(suite);
}

fn needs(others: &[Need]) -> Vec<Need> {
    [others, &[Need::Released(RELEASED_FENCECTL), Need::Released(RELEASED_DEMO)]].concat()
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Build {
    Released,
    Today,
}

impl Build {
    fn fencectl(self) -> Result<PathBuf> {
        match self {
            Self::Released => find_program(RELEASED_FENCECTL),
            Self::Today => Ok(Path::new(FENCECTL).into()),
        }
    }

    /// Starts this build's `fencectl` in a shell, followed by `rest`.
    fn start(self, rig: &Rig, rest: &str) -> Result<Process> {
        rig.shell(&format!("exec {:?} {rest}", self.fencectl()?))
    }

    async fn serve(self, rig: &Rig) -> Result<Instance> {
        let binary = match self {
            Self::Released => find_program(RELEASED_DEMO)?,
            Self::Today => demo_inventory()?,
        };
        let urls = [("--locks", &rig.locks), ("--store", &rig.store)];
        let urls =
            urls.into_iter().flat_map(|(option, url)| [option, url.as_deref().unwrap_or("")]);
        Instance::start(binary, urls.chain(["--ttl=4s", "--wait=1m", "--allow-faults"])).await
    }

    /// Pipes this build's schema into the database's own client.
    async fn apply_schema(self, kind: Kind, database: &Link) -> Result<()> {
        let (client, name) = (find_program(client_of(kind))?, database.database_name());
        let options = match kind {
            Kind::Postgres => format!("-X -v ON_ERROR_STOP=1 '{database}'"),
            Kind::MySql => {
                let port = servers::shared(kind).await?.address().port();
                format!("--no-defaults -h 127.0.0.1 -P {port} -u {USER} {name}")
            }
            _ => format!("-bail {name}"),
        };
        let rig = Rig::bare()?;
        self.start(&rig, &format!("schema {kind} >schema.sql"))?.expect(0).await?;
        rig.shell(&format!("{client:?} {options} <schema.sql"))?.expect(0).await.map(drop)
    }
}

fn client_of(kind: Kind) -> &'static str {
    match kind {
        Kind::Postgres => "psql",
        Kind::MySql => "mysql",
        _ => "sqlite3",
    }
}
