//! `ferronic completions` and `ferronic manual`: what shells and `man` need, made from the arguments.

use std::fs;
use std::path::PathBuf;

use anyhow::Context;
use clap::Command;
use clap_complete::Shell;

#[derive(clap::Args)]
pub struct CompletionArguments {
    /// The shell
    shell: Shell,
}

#[derive(clap::Args)]
pub struct ManualArguments {
    /// The folder for ferronic.1 and a page for each command; created if need be
    folder: PathBuf,
}

pub fn completions(
    CompletionArguments { shell }: CompletionArguments,
    mut command: Command,
) -> anyhow::Result<()> {
    // Written straight to stdout, it would panic when its reader has left.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "ferronic", &mut script);
    say!("{}", String::from_utf8(script)?.trim_end());
    Ok(())
}

pub fn pages(ManualArguments { folder }: ManualArguments, command: Command) -> anyhow::Result<()> {
    fs::create_dir_all(&folder)
        .and_then(|()| clap_mangen::generate_to(command, &folder))
        .with_context(|| format!("cannot write {}", folder.display()))
}
