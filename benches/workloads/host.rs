//! An actix application that embeds flumix. The benchmark starts itself as this, in place of the
//! binary, so that both interfaces are measured in the same way.

use flumix::{Agent, Config};

/// Runs the file `config` until it is killed or, if so asked, until its sources have ended.
pub fn run() {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let config = Config::from_file("config").unwrap();
    actix::System::new().block_on(async {
        let agent = Agent::builder().config(config).state_dir("state").start().await.unwrap();
        if !std::env::args().any(|word| word == "--exit-when-done") {
            std::future::pending::<()>().await;
        }
        agent.until_done().await;
        tracing::info!("stopped: {}", agent.shutdown().await);
    });
}
