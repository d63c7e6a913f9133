//! Which of tieline's environment variables a sandbox gets.

use std::{borrow::Cow, sync::LazyLock};

use regex::Regex;
use tieline_core::text::pattern;

use super::SandboxPlan;
use crate::policy::Rules;

/// The allowlist of variables. A name that ends in `_` stands for all that start with it. Letter case does not count.
const ALLOWED_VARIABLES: &str = "PATH HOME USER LOGNAME SHELL TERM COLORTERM NO_COLOR LANG LANGUAGE LC_ TZ TZDIR \
    GIT_AUTHOR_NAME GIT_AUTHOR_EMAIL GIT_COMMITTER_NAME GIT_COMMITTER_EMAIL GIT_CONFIG_NOSYSTEM GIT_EXEC_PATH \
    CC CXX CFLAGS CXXFLAGS CPPFLAGS LDFLAGS CPATH LIBRARY_PATH LD_LIBRARY_PATH PKG_CONFIG_PATH MAKEFLAGS SDKROOT \
    DEVELOPER_DIR RUSTUP_ RUSTFLAGS RUST_BACKTRACE CARGO_BUILD_JOBS CARGO_INCREMENTAL NVM_ FNM_ VOLTA_HOME COREPACK_ \
    NODE_OPTIONS PNPM_HOME MISE_DATA_DIR ASDF_ PYENV_ PYTHONUNBUFFERED PYTHONDONTWRITEBYTECODE UV_PYTHON_INSTALL_DIR \
    UV_TOOL_DIR CONDA_PREFIX CONDA_EXE CONDA_DEFAULT_ENV MAMBA_ROOT_PREFIX RBENV_ SDKMAN_DIR HOMEBREW_PREFIX \
    HOMEBREW_CELLAR HOMEBREW_REPOSITORY NIX_PATH NIX_PROFILES NIX_LD NIX_LD_LIBRARY_PATH LOCALE_ARCHIVE JAVA_HOME \
    GOROOT GOFLAGS GOTOOLCHAIN GOPRIVATE GONOPROXY GONOSUMDB GOSUMDB DOTNET_ROOT UV_NATIVE_TLS PIP_TRUSTED_HOST \
    PIP_DEFAULT_TIMEOUT PIP_DISABLE_PIP_VERSION_CHECK";
/// Each of these variables holds the addresses of a registry's mirrors.
pub(super) const MIRRORS: &str = "NPM_CONFIG_REGISTRY YARN_REGISTRY YARN_NPM_REGISTRY_SERVER BUN_CONFIG_REGISTRY \
    COREPACK_NPM_REGISTRY PIP_INDEX_URL PIP_EXTRA_INDEX_URL UV_INDEX UV_INDEX_URL UV_DEFAULT_INDEX UV_EXTRA_INDEX_URL \
    GOPROXY RUSTUP_DIST_SERVER CARGO_REGISTRIES_";
/// Each of these variables holds the path of certificates to trust.
pub(super) const CERTIFICATES: &str = "SSL_CERT_FILE SSL_CERT_DIR NODE_EXTRA_CA_CERTS REQUESTS_CA_BUNDLE CURL_CA_BUNDLE \
    PIP_CERT GIT_SSL_CAINFO CARGO_HTTP_CAINFO NIX_SSL_CERT_FILE NPM_CONFIG_CAFILE CODEX_CA_CERTIFICATE";
const PROXIES: &str = "HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY";

pub(crate) fn is_listed(list: &str, name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    list.split_whitespace().any(|listed| name == listed || (listed.ends_with('_') && name.starts_with(listed)))
}

pub(crate) fn is_named_as_secret(name: &str) -> bool {
    static SECRET: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r"(?i)token(\b|_)|secret|key(\b|_)|passw|passphrase|auth(\b|_|orization)|credential|headers")
    });
    SECRET.is_match(name) && !name.contains("_URL")
}

/// Returns the text, with the user and the password taken out of each web address in it.
pub(crate) fn without_credentials(text: &str) -> Cow<'_, str> {
    static CREDENTIALS: LazyLock<Regex> = LazyLock::new(|| pattern(r#"(?i)(https?://)[^\s/"']*@"#));
    CREDENTIALS.replace_all(text, "$1")
}

/// Whether settings, with one `key = value` on each line, hold credentials.
pub(crate) fn holds_credentials(settings: &str) -> bool {
    let keys = settings.lines().filter_map(|line| line.split_once('=')).map(|(key, _)| key.trim().to_lowercase());
    without_credentials(settings) != settings
        || keys.filter(|key| key != "signingkey").any(|key| is_named_as_secret(&key) || key.contains("header"))
}

/// Returns those of tieline's own environment variables that are valid Unicode.
pub(crate) fn own() -> impl Iterator<Item = (String, String)> {
    std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
}

pub(super) fn pass_allowed(plan: &mut SandboxPlan, rules: &Rules) {
    for (name, value) in own() {
        if is_listed(CERTIFICATES, &name) {
            for path in std::env::split_paths(&value).filter(|path| path.is_absolute()) {
                plan.read(path);
            }
            plan.set(name, value);
        } else if (is_listed(ALLOWED_VARIABLES, &name) || is_listed(MIRRORS, &name)) && !is_named_as_secret(&name) {
            plan.set(name, &*without_credentials(&value));
        }
    }
    for name in rules.env.iter().flatten() {
        if let Some(value) = std::env::var_os(name) {
            plan.set(name, value);
        }
    }
}

/// Passes the machine's proxy variables to a sandbox that does not go through tieline's proxy.
pub(super) fn pass_proxy_settings(plan: &mut SandboxPlan) {
    for (name, value) in own().filter(|(name, _)| is_listed(PROXIES, name)) {
        plan.set(name, value);
    }
}
