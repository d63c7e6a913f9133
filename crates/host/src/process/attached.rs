//! Runs a program that the owner types at, or pipes to and from. It gets none of the owner's own descriptors.

use std::{
    ffi::OsString,
    io::{self, IsTerminal},
    path::Path,
};

use anyhow::{Context, Result};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::sync::CancellationToken;

use super::{Process, Spawner, StdinSource};
use crate::os::{self, TerminalRelay};

/// The hidden subcommand of the `tieline` program that calls [`lead_session`].
pub const SESSION_COMMAND: &str = "lead-session";

/// Runs `command` as the foreground of the terminal at standard input. This happens inside the sandbox, because job
/// control works only among processes that can see their session's leader.
pub fn lead_session(command: &[OsString]) -> Result<u8> {
    let (program, arguments) = command.split_first().context("no program was named")?;
    os::run_in_new_session(std::process::Command::new(program).args(arguments))
        .with_context(|| format!("cannot start {}", program.display()))
}

/// A program, its arguments, and the variables that it gets besides its sandbox's.
#[derive(Default)]
pub(crate) struct AttachedCommand {
    pub words: Vec<OsString>,
    pub variables: Vec<(&'static str, OsString)>,
}

impl Spawner {
    /// Returns the program's exit code, once nothing that it started is left. `stop` ends it.
    pub(crate) async fn run_attached(
        &self,
        AttachedCommand { words, variables }: AttachedCommand,
        folder: &Path,
        stop: &CancellationToken,
    ) -> Result<u8> {
        let terminal = TerminalRelay::start().context("cannot make a terminal")?;
        let mut input_pipe = None;
        let mut command = if let Some(terminal) = &terminal {
            let mut command = self.command(&self.program, folder, StdinSource::Terminal(terminal.path.clone()), false);
            command.args([SESSION_COMMAND, "--"]).args(&words);
            command
        } else {
            // The end of the keeper's own input would end the program, so the program reads another pipe.
            let (reader, mut writer) = io::pipe()?;
            let path = format!("/dev/fd/{}", os::make_inheritable(&reader)?);
            input_pipe = Some(reader);
            // What is typed at a terminal is meant for whatever reads the output, such as a pager.
            if !io::stdin().is_terminal() {
                std::thread::spawn(move || io::copy(&mut io::stdin(), &mut writer));
            }
            let mut command = self.command(&words[0], folder, StdinSource::File(path.into()), false);
            command.args(&words[1..]);
            command
        };
        command.envs(variables);
        let Process { stdin, stdout, stderr, mut exit } = self.spawn(command).await?;
        drop(input_pipe);

        let ending = async {
            if let Some(code) = stop.run_until_cancelled(&mut exit).await {
                return code;
            }
            drop(stdin);
            exit.await
        };
        let (code, (), ()) =
            tokio::join!(ending, pass_on(stdout, tokio::io::stdout()), pass_on(stderr, tokio::io::stderr()));
        // 137 is what a shell reports for a program that was killed.
        Ok(code?.map_or(137, |code| code as u8))
    }
}

/// Copies until either side ends. A reader that has gone away, as `head` does, so closes the program's pipe.
async fn pass_on(mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) {
    let _ = tokio::io::copy(&mut from, &mut to).await;
}
