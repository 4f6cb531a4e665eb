//! Asks the operator before a command goes on.

use std::io::{self, IsTerminal};

/// Without a terminal, nobody can be asked.
pub(super) fn can_ask() -> bool {
    io::stdin().is_terminal()
}

/// Fails unless the answer is yes.
pub(super) async fn ask(question: &str) -> anyhow::Result<()> {
    eprint!("{question} [y/N] ");
    let answer = tokio::task::spawn_blocking(|| io::stdin().lines().next().transpose()).await??;
    let is_yes = answer.is_some_and(|answer| ["y", "yes"].contains(&answer.trim().to_lowercase().as_str()));
    anyhow::ensure!(is_yes, "nothing was changed");
    Ok(())
}
