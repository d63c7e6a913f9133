//! Masks secrets in text that leaves a machine.
//!
//! Every pattern matches only characters that a secret can hold and a shell gives no meaning to. Masking therefore
//! cannot hide a part of a command from the person who is asked to approve it.

use std::{
    borrow::Cow,
    sync::{Arc, LazyLock},
};

use regex::{Captures, Regex};

use crate::redact::Redactor;

const MASK: &str = "[masked]";

/// Where a word starts: also after an escape that ends in a letter or a digit, as in JSON, a URL or a terminal's colours.
const WORD_START: &str = r"(?:\b|\\[nrt]|\\u[0-9A-Fa-f]{4}|%[0-9A-Fa-f]{2}|\[[0-9;]*m)";

/// Keys that are known by how they start. Each pattern has one group, which is the secret.
const KEYS: &[&str] = &[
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
const PLACES: &[&str] = &[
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

static SECRETS: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(&format!("(?-u:{WORD_START}(?:{})|{})", KEYS.join("|"), PLACES.join("|")))
        .expect("the patterns are valid")
});

/// Masks what has a known shape.
pub fn mask(text: &str) -> Cow<'_, str> {
    SECRETS.replace_all(text, |found: &Captures| {
        let whole = found.get_match();
        let secret = found.iter().skip(1).flatten().next().expect("each pattern has a group");
        let end = secret.start() + secret.as_str().trim_end().len();
        format!("{}{MASK}{}", &text[whole.start()..secret.start()], &text[end..whole.end()])
    })
}

/// Masks those shapes, and the owner's stored secrets as they are at each use.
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

    /// Whether one of the owner's stored secrets is in a text.
    pub fn finds_stored(&self, text: &str) -> bool {
        let mut redacted = text.to_owned();
        self.0().text(&mut redacted);
        redacted != text
    }

    /// Also masks every value in a `.env` file, whatever it is named. An example of one is left as it is.
    pub fn mask_diff(&self, diff: &str) -> String {
        static FILE: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r#"(/\.env(\.[\w.-]+)?|\w\.env)"?\s*$"#).expect("a valid pattern"));
        static VALUE: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"^(.*?\w[ \t]*=[ \t]*)[^\s].*?(\r?\n)?$").expect("a valid pattern"));
        let mut is_env = false;
        let lines = diff.split_inclusive('\n').map(|line| {
            if line.starts_with("diff --git ") {
                is_env = FILE.is_match(line)
                    && !["example", "sample", "template"].iter().any(|it| line.trim_end().ends_with(it));
            }
            if is_env && !line.starts_with("diff ") {
                VALUE.replace(line, format!("${{1}}{MASK}$2"))
            } else {
                line.into()
            }
        });
        self.mask(&lines.collect::<String>())
    }
}
