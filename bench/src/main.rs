//! Measures Fenced beside its peers. `bench/run` builds and starts it, and `docs/performance.md`
//! gives the method.

mod load;
mod machine;
mod options;
mod peers;
mod plan;
mod report;
mod rig;
mod rounds;
mod shop;
mod traffic;
mod workloads;

use std::fs;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::Parser;

use crate::options::{Child, Options};
use crate::plan::Measured;
use crate::report::Row;
use crate::rig::Rig;

#[tokio::main]
async fn main() -> ExitCode {
    let Err(error) = run(Options::parse()).await else { return ExitCode::SUCCESS };
    eprintln!("bench: {error:#}");
    ExitCode::FAILURE
}

async fn run(options: Options) -> Result<()> {
    match (&options.child, &options.from) {
        (Some(Child::Serve(settings)), _) => shop::serve(settings).await,
        (Some(Child::Hold { url }), _) => workloads::memory::hold(url).await,
        (None, Some(file)) => {
            let read = || anyhow::Ok(serde_json::from_slice::<Vec<Row>>(&fs::read(file)?)?);
            let rows = read().with_context(|| format!("cannot read {}", file.display()))?;
            println!("{}", report::heading());
            rows.iter().for_each(|row| println!("{row}"));
            println!("\n{}", report::summary(&rows));
            save(&options, &rows)
        }
        (None, None) => measure(&options).await,
    }
}

async fn measure(options: &Options) -> Result<()> {
    let began = Instant::now();
    let cases = plan::select(options)?;
    options.traffic.check()?;
    // An unwritable file should fail now, not after ten minutes.
    for path in options.json.iter().chain(&options.chart) {
        let opened = fs::File::options().create(true).append(true).open(path);
        opened.with_context(|| format!("cannot write {}", path.display()))?;
    }

    println!("{}", machine::describe());
    let mut rig = Rig::start(cases.iter().flat_map(plan::Case::servers)).await;
    println!("{}\n{}\n", rig.versions().await?, options.pace());
    if !options.alone {
        println!("{}", report::heading());
    }

    let (mut rows, mut failed) = (Vec::new(), 0);
    for case in &cases {
        let (label, backend) = (report::label(case.name, case.instances()), case.backend);
        match case.measure(&mut rig, options).await {
            Ok(Measured::Row(row)) => {
                println!("{row}");
                rows.push(*row);
                save(options, &rows)?;
            }
            Ok(Measured::Alone(line)) => println!("{label:<18} {:<9} {line}", backend.to_string()),
            Err(error) => {
                println!("{label} on {backend} FAILED: {error:#}");
                failed += 1;
            }
        }
        rig.tidy().await?;
    }
    let summary = if options.alone { String::new() } else { report::summary(&rows) + " " };
    println!("\n{summary}It took {} s.", began.elapsed().as_secs());
    ensure!(failed == 0, "{failed} of {} rows failed", cases.len());
    Ok(())
}

fn save(options: &Options, rows: &[Row]) -> Result<()> {
    let json = serde_json::to_string_pretty(rows)? + "\n";
    for (path, text) in [(&options.json, json), (&options.chart, report::chart(rows))] {
        if let Some(path) = path {
            fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))?;
        }
    }
    Ok(())
}
