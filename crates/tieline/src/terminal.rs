//! Reading from and writing to the terminal. All output passes here, so no outside text can move its cursor.

use std::{
    borrow::Cow,
    ffi::OsString,
    io::{self, IsTerminal, Read, Write},
    path::Path,
};

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;
use tieline_core::{limits, text};

/// Prints data. A reader that has gone away, as `head` does, ends the command.
pub fn print(words: &str) {
    let words = text::plain(words);
    if !words.is_empty() {
        print_exactly(words.strip_suffix('\n').unwrap_or(&words));
    }
}

/// Prints data at once, also if its line has not ended.
pub fn print_part(words: &str) {
    let mut stdout = io::stdout();
    exit_unless_written(stdout.write_all(text::plain(words).as_bytes()).and_then(|()| stdout.flush()));
}

pub fn print_json(value: &impl Serialize) {
    print_exactly(&json(value));
}

/// Returns JSON that is safe to show.
pub fn json(value: &impl Serialize) -> String {
    safe_json(&serde_json::to_string(value).expect("results are plain data"))
}

/// Escapes the characters that JSON allows in a string but that a terminal acts on, or that a reader takes for a new
/// line.
pub fn safe_json(json: &str) -> String {
    json.chars().fold(String::with_capacity(json.len()), |mut safe, c| {
        if text::is_unsafe(c) || matches!(c, '\u{2028}' | '\u{2029}') {
            safe += &format!("\\u{:04x}", u32::from(c));
        } else {
            safe.push(c);
        }
        safe
    })
}

fn print_exactly(line: &str) {
    exit_unless_written(writeln!(io::stdout(), "{line}"));
}

fn exit_unless_written(written: io::Result<()>) {
    if let Err(error) = written {
        if error.kind() != io::ErrorKind::BrokenPipe {
            note(&format!("tieline: cannot write the output: {error}"));
        }
        std::process::exit(1);
    }
}

/// Prints anything that is not data.
pub fn note(words: &str) {
    let _ = writeln!(io::stderr(), "{}", text::plain(words));
}

/// Shows a terminal that `work` is going on, and for how long.
pub async fn with_spinner<T>(what: &'static str, work: impl Future<Output = T>) -> T {
    let style = ProgressStyle::with_template("{spinner} {msg}, {elapsed}").expect("a valid template");
    let spinner = ProgressBar::new_spinner().with_style(style).with_message(what).with_finish(ProgressFinish::AndClear);
    spinner.enable_steady_tick(std::time::Duration::from_millis(120));
    work.await
}

pub fn print_error(error: &anyhow::Error) {
    note(&format!("{}: {error:#}", crate::program()));
}

/// Marks an argument as free text. No real argument can hold this character.
const TEXT_MARKER: char = '\0';

/// Returns the command line, with text such as `- done` marked so that the parser does not take it for an option.
pub fn arguments() -> Vec<OsString> {
    let mut arguments: Vec<_> = std::env::args_os().collect();
    if arguments
        .get(1)
        .is_some_and(|command| ["send", "reply", "host", "approve", "deny"].iter().any(|name| command == name))
    {
        let mut is_value = false;
        for argument in arguments.iter_mut().take_while(|argument| *argument != "--") {
            let word = argument.to_string_lossy().into_owned();
            let has_spaced_name =
                word.starts_with('-') && word.split('=').next().is_some_and(|name| name.contains(char::is_whitespace));
            if has_spaced_name && !is_value {
                *argument = format!("{TEXT_MARKER}{word}").into();
            }
            is_value = word.starts_with("--") && !has_spaced_name && !word.contains('=') && word != "--json";
        }
    }
    arguments
}

/// Joins words from the command line with spaces, or reads standard input if they are just `-`.
pub fn words(words: Vec<String>) -> Result<String> {
    if words == ["-"] { read_text(io::stdin(), "standard input") } else { Ok(words.join(" ").replace(TEXT_MARKER, "")) }
}

/// Reads text that an editor or a shell saved, as if it had been typed.
pub fn read_text(source: impl Read, name: &str) -> Result<String> {
    let mut bytes = Vec::new();
    source.take(limits::BODY_BYTES as u64).read_to_end(&mut bytes).with_context(|| format!("cannot read {name}"))?;
    ensure!(bytes.len() < limits::BODY_BYTES, "{name} is over 2 MiB, far more than any message may be; shorten it");
    let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    let text = text.with_context(|| format!("{name} is not UTF-8 text; save it as UTF-8"))?;
    Ok(text::without_bom(&text).replace("\r\n", "\n").trim_end_matches('\n').into())
}

/// Prompts for each value without showing it, or reads standard input: all of it for one value, and a line each for
/// more.
pub fn prompt_for_secrets(what: &[&str]) -> Result<Vec<String>> {
    if io::stdin().is_terminal() {
        return what.iter().map(|what| Ok(rpassword::prompt_password(format!("{what}: "))?)).collect();
    }
    let text = read_text(io::stdin(), "standard input")?;
    let values: Vec<_> = text.splitn(what.len(), '\n').map(String::from).collect();
    ensure!(values.len() == what.len(), "standard input needs a line each for: {}", what.join(", "));
    Ok(values)
}

pub fn read_file(path: &Path) -> Result<String> {
    let name = path.display().to_string();
    read_text(std::fs::File::open(path).with_context(|| format!("cannot read {name}"))?, &name)
}

/// Quotes a path as one word of a command that the user can paste.
pub fn quoted(path: &Path) -> String {
    let path = path.to_string_lossy();
    shlex::try_quote(&path).map_or_else(|_| path.to_string(), Cow::into_owned)
}

/// Reads an option into one of the types that cannot be zero, whose own error is about types.
pub fn at_least_one<T: std::str::FromStr>(text: &str) -> Result<T, &'static str> {
    text.trim().parse().map_err(|_| "it is a whole number, from 1 up")
}
