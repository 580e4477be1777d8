//! The `demo-inventory` program.

#[tokio::main]
async fn main() -> std::process::ExitCode {
    demo_inventory::cli::run().await
}
