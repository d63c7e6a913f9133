//! Masks secrets in text that leaves a machine.
//!
//! Only single words are masked, never one that reads as a path, and no character that a shell gives a meaning to. So
//! masking hides no line, path or syntax of a command or a diff from the person who is asked to approve it.

use std::{
    borrow::Cow,
    sync::{Arc, LazyLock, Mutex},
};

use regex::{Captures, Regex};
use regex_automata::{
    Anchored, MatchKind,
    hybrid::dfa::{Cache, DFA},
    util::start,
};

use crate::{redact::Redactor, text::pattern};

const MASK: &str = "[masked]";
/// No program has a longer name without a dash or a dot in it.
const LONGEST_PROGRAM_NAME: usize = 32;

/// Where a word starts: also after an escape that ends in a letter or a digit, as in JSON, a URL or a terminal's
/// colours.
const WORD_START: &str = r"(?:\b|\\[nrt]|\\u[0-9A-Fa-f]{4}|%[0-9A-Fa-f]{2}|\[[0-9;]*m)";

/// Keys that are known by how they start. Each pattern has one group, which is the secret.
const PREFIX_PATTERNS: &[&str] = &[
    // Anthropic, OpenAI and Stripe.
    r"(sk-(?:ant|proj|svcacct|admin)-[\w-]{20,}|sk-[A-Za-z0-9]{32,}|[sr]k_live_[A-Za-z0-9]{16,})",
    // GitHub, GitLab, npm, PyPI and Hugging Face.
    r"(gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{30,}|glpat-[\w-]{20,}|npm_[A-Za-z0-9]{30,}|pypi-AgE[\w-]{30,}|hf_[A-Za-z0-9]{30,})",
    // AWS, Google and Slack.
    r"((?:AKIA|ASIA)[A-Z0-9]{16}\b|AIza[\w-]{35}|xox[abeprs]-[\w-]{10,})",
    // Webhook secrets, SendGrid, DigitalOcean, Tailscale, Groq, xAI, OpenRouter, Google's OAuth and age.
    r"(whsec_[A-Za-z0-9+/=]{24,}|SG\.[\w-]{22}\.[\w-]{43}|do[opr]_v1_[a-f0-9]{64}|tskey-[a-z]+-[\w-]{20,}|gsk_[A-Za-z0-9]{40,}|xai-[A-Za-z0-9]{40,})",
    r"(sk-or-v1-[a-f0-9]{40,}|GOCSPX-[\w-]{20,}|ya29\.[\w.-]{30,}|AGE-SECRET-KEY-1[A-Z0-9]{50,})",
    // Our own tokens, and signed JSON web tokens.
    r"(tl_[\w-]{43}|eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]{16,})",
];

/// Secrets that are known by what surrounds them, which stays.
const CONTEXT_PATTERNS: &[&str] = &[
    // A private key's lines, also behind a diff's sign or with its line ends escaped.
    r"PRIVATE KEY(?: BLOCK)?-----(?:\s|\\[rn])*((?:[+-]?[A-Za-z0-9+/=]{16,}(?:\s|\\[rn])*)+(?:[+-]?[A-Za-z0-9+/]{1,15}={1,2})?)",
    // A password in a URL.
    r"://[\w.%+-]*:([\w.%+~=,^-]+)@",
    // An environment variable that is named as a secret.
    r#"(?:SECRET|TOKEN|PASSWORD|PASSWD|_PASS|API_KEY|ACCESS_KEY|PRIVATE_KEY)(?:_KEY|_KEY_BASE)?=["']?([\w+/=.@%:~,^-]{8,})"#,
    r#"[A-Z0-9]_(?:KEY|SALT)=["']?([A-Za-z0-9+/=]{24,})"#,
    // A JSON field that is named as a secret, and an HTTP credential.
    r#"(?i:password|secret|api_?key|(?:access|refresh|auth)_?token)\\?"\s*:\s*\\?"([\w+/=.@%:~,^-]{12,})"#,
    r#"(?i:authorization)\\?"?:\s*\\?"?(?i:bearer|basic|token) ([\w+/=.~-]{16,})"#,
];

const PASSWORD_IN_PROSE_PATTERN: &str = r#"(?-u:(?i:passw(?:or)?d|passphrase)=["']?([\w+/=.@%:~,^!#-]{3,}[\w=!#]))"#;
/// The first few characters of a secret with a known shape say nothing, and many words end in them.
const HARMLESS_START_BYTES: usize = 3;
/// No secret with a known shape is longer. The longest are private keys.
const LONGEST_SECRET_BYTES: usize = 16 << 10;

fn secrets_pattern() -> String {
    format!("(?-u:{WORD_START}(?:{})|{})", PREFIX_PATTERNS.join("|"), CONTEXT_PATTERNS.join("|"))
}

static SECRETS: LazyLock<Regex> = LazyLock::new(|| pattern(&secrets_pattern()));
static PASSWORD_IN_PROSE: LazyLock<Regex> = LazyLock::new(|| pattern(PASSWORD_IN_PROSE_PATTERN));
/// A word of a private key, and before it the escaped line end or the diff's sign that is no part of it.
static KEY_WORD: LazyLock<Regex> = LazyLock::new(|| pattern(r"((?:\\[rn])*[+-]?)([A-Za-z0-9+/=]*)"));

/// Masks what has a known shape.
pub fn mask(text: &str) -> Cow<'_, str> {
    let masked = replace_secrets(&SECRETS, text, |secret, before, _| match secret {
        _ if before.starts_with("PRIVATE KEY") => KEY_WORD.replace_all(secret, mask_key_word).into(),
        _ if reads_as_path(secret) => secret.into(),
        _ => MASK.into(),
    });
    let in_prose = replace_secrets(&PASSWORD_IN_PROSE, &masked, |secret, before, after| {
        let is_code = !before.ends_with(['"', '\'']) && reads_as_code(secret, after);
        if is_code || reads_as_path(secret) { secret.into() } else { MASK.into() }
    });
    if let Cow::Owned(both) = in_prose { both.into() } else { masked }
}

/// Returns where the longest end of `text` starts that is, or could grow into, a secret with a known shape.
fn start_of_possible_shape(text: &str) -> Option<usize> {
    // A regular expression says only whether it has matched. Its automaton also says whether it still could.
    static AUTOMATON: LazyLock<Mutex<(DFA, Cache)>> = LazyLock::new(|| {
        let mut builder = DFA::builder();
        builder.configure(DFA::config().match_kind(MatchKind::All));
        let automaton = builder.build_many(&[&*secrets_pattern(), PASSWORD_IN_PROSE_PATTERN]).expect("valid patterns");
        let cache = automaton.create_cache();
        Mutex::new((automaton, cache))
    });
    let (automaton, cache) = &mut *AUTOMATON.lock().expect("no panic under the lock");
    let bytes = text.as_bytes();
    let could_grow = |start: &usize| {
        let look_behind = start.checked_sub(1).map(|before| bytes[before]);
        let config = start::Config::new().anchored(Anchored::Yes).look_behind(look_behind);
        let Ok(first) = automaton.start_state(cache, &config) else { return false };
        let step = |state, byte: &u8| automaton.next_state(cache, state, *byte).ok().filter(|next| !next.is_dead());
        // The automaton reports a match one byte late, so it is still alive just after a secret has ended.
        bytes[*start..].iter().try_fold(first, step).is_some()
    };
    let starts = bytes.len().saturating_sub(LONGEST_SECRET_BYTES)..bytes.len().saturating_sub(HARMLESS_START_BYTES);
    starts.filter(|start| text.is_char_boundary(*start)).find(could_grow)
}

/// Whether a command names a `.env` file, so that every value in its output is taken for a secret.
pub(crate) fn names_env_file(command: &str) -> bool {
    static ENV_FILE: LazyLock<Regex> = LazyLock::new(|| pattern(r"\.env(?-u:\b)"));
    ENV_FILE.is_match(command)
}

/// `replace` gets each match's secret, the part of the match before that, and the text after it.
fn replace_secrets<'a>(secrets: &Regex, text: &'a str, replace: impl Fn(&str, &str, &str) -> String) -> Cow<'a, str> {
    secrets.replace_all(text, |found: &Captures| {
        let whole = found.get_match();
        let secret = found.iter().skip(1).flatten().next().expect("each pattern has a group");
        let before = &text[whole.start()..secret.start()];
        let after = &text[secret.end()..];
        format!("{before}{}{}", replace(secret.as_str(), before, after), &text[secret.end()..whole.end()])
    })
}

fn mask_key_word(found: &Captures) -> String {
    let word = &found[2];
    let is_random =
        word.ends_with('=') || ((word.len() > LONGEST_PROGRAM_NAME || !is_plain_name(word)) && !reads_as_path(word));
    format!("{}{}", &found[1], if is_random { MASK } else { word })
}

/// Whether a word could be a program's or a file's name. Random text has capitals in the middle.
fn is_plain_name(name: &str) -> bool {
    name.split(['.', '-', '_']).all(|word| !word.chars().skip(1).any(char::is_uppercase))
}

/// Whether a word reads as a path. Keys in base64 hold slashes too, so the names between the slashes decide.
fn reads_as_path(word: &str) -> bool {
    let is_path_segment = |name: &&str| name.len() >= 3 && is_plain_name(name) && !name.contains('+');
    let plain: usize = word.split('/').filter(is_path_segment).map(str::len).sum();
    let starts_plainly = word.strip_prefix('/').and_then(|rest| rest.trim_start_matches('/').split_once('/'));
    word.contains('/')
        && !word.contains("://")
        && (["./", "../", "~/"].iter().any(|start| word.starts_with(start))
            || starts_plainly.is_some_and(|(first, _)| is_path_segment(&first))
            || 2 * plain >= word.replace('/', "").len())
}

/// Whether what follows `password=` is an expression, as in `connect(password=settings.password)`.
fn reads_as_code(value: &str, after: &str) -> bool {
    let is_name = value.chars().all(|c| c.is_ascii_alphabetic() || c == '_' || c == '.');
    let is_keyword = ["none", "null", "true", "false", "password", "passwd"].contains(&&*value.to_ascii_lowercase());
    is_name
        && (is_keyword || value.contains(['.', '_']) || after.starts_with(['(', '[', ')']) || after.starts_with(",\n"))
}

/// Masks the first word of the value on one line of a `.env` file's diff. A shell may read such a file, so whatever
/// else is on the line stays. Quotes hold the word together only if `trusts_quotes`.
fn mask_env_line(line: &str, trusts_quotes: bool) -> Cow<'_, str> {
    static VALUE: LazyLock<Regex> = LazyLock::new(|| {
        let name = r"^(?:[+ -]|@@[^@]*@@ )\x{FEFF}?[ \t]*(?:#[ \t]*)?(?:export[ \t]+)?[\w.-]+(?:=|[ \t]+=[ \t]*)";
        pattern(&format!(r#"{name}(?:'([^'\n]+)'|"([^"$`\\\n]+)"|["']?([^\s;|&$`()<>'"\\]+))"#))
    });
    replace_secrets(&VALUE, line, |value, _, _| {
        let could_run = value.contains("$(") || value.contains('`') || value.split_whitespace().any(reads_as_path);
        let is_one_word = trusts_quotes || !value.contains(|c: char| c.is_whitespace() || ";|&$()<>".contains(c));
        if is_one_word && !could_run { MASK.into() } else { value.into() }
    })
}

/// Masks the secrets that have a known shape, and the owner's stored secrets as they are at each use.
#[derive(Clone)]
pub struct Masker(Arc<dyn Fn() -> Arc<Redactor> + Send + Sync>);

impl Masker {
    pub fn new(stored: impl Fn() -> Arc<Redactor> + Send + Sync + 'static) -> Self {
        Self(Arc::new(stored))
    }

    pub fn mask(&self, text: &str) -> String {
        let mut text = text.to_owned();
        self.mask_in_place(&mut text);
        text
    }

    pub fn mask_in_place(&self, text: &mut String) {
        self.0().text(text);
        if let Cow::Owned(masked) = mask(text) {
            *text = masked;
        }
    }

    /// Returns where the end of `text` starts that more text could make a part of a secret, or else the text's length.
    pub(crate) fn start_of_possible_secret(&self, text: &str) -> usize {
        let starts = [start_of_possible_shape(text), self.0().start_of_possible_secret(text.as_bytes())];
        text.floor_char_boundary(starts.into_iter().flatten().min().unwrap_or(text.len()))
    }

    /// Whether one of the owner's stored secrets is in a text.
    pub fn finds_stored(&self, text: &str) -> bool {
        let mut redacted = text.to_owned();
        self.0().text(&mut redacted);
        redacted != text
    }

    /// Masks a diff, and also every value in a `.env` file, whatever the value is named. An example `.env` file is left
    /// as it is.
    pub fn mask_diff(&self, diff: &str) -> String {
        static FILE: LazyLock<Regex> = LazyLock::new(|| pattern(r#"(/\.env(\.[\w.-]+)?|\w\.env)"?\s*$"#));
        let mut is_env = false;
        let mut trusts_quotes = true;
        let lines = diff.split_inclusive('\n').map(|line| {
            if line.starts_with("diff --git ") {
                let is_example =
                    ["example", "sample", "template"].iter().any(|suffix| line.trim_end().ends_with(suffix));
                is_env = FILE.is_match(line) && !is_example;
                trusts_quotes = true;
                return line.into();
            } else if !is_env {
                return line.into();
            }
            let masked = mask_env_line(line, trusts_quotes);
            // After a quote that is left open, the next quote ends it, and what seems to be quoted is not.
            trusts_quotes &= line.starts_with('-') || shlex::split(line.get(1..).unwrap_or_default()).is_some();
            masked
        });
        self.mask(&lines.collect::<String>())
    }

    /// Masks what a command printed. If the command names a `.env` file, every value in the output is masked too.
    pub fn mask_output(&self, command: &str, output: &str) -> String {
        if !names_env_file(command) {
            return self.mask(output);
        }
        // Each line is read as an unchanged line of a diff, which starts with a space.
        let lines = output.split_inclusive('\n').map(|line| mask_env_line(&format!(" {line}"), true)[1..].to_owned());
        self.mask(&lines.collect::<String>())
    }
}
