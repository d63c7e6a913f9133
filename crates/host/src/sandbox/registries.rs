//! The package registries, and the owner's settings for them without their credentials.

use std::{path::Path, sync::LazyLock};

use anyhow::Result;
use regex::Regex;
use tieline_core::text::{pattern, without_bom};
use toml_edit::{DocumentMut, visit_mut::VisitMut};

use super::{
    SandboxPlan,
    proxy::Destination,
    variables::{self, holds_credentials, is_named_as_secret, without_credentials},
};

/// These registries are allowed on ports 80 and 443. GitHub is not among them, since anyone can receive data there.
pub(super) const PUBLIC: &str = "registry.npmjs.org registry.yarnpkg.com repo.yarnpkg.com nodejs.org jsr.io npm.jsr.io \
    pypi.org files.pythonhosted.org conda.anaconda.org repo.anaconda.com crates.io index.crates.io static.crates.io \
    static.rust-lang.org proxy.golang.org sum.golang.org repo.maven.apache.org repo1.maven.org plugins.gradle.org \
    plugins-artifacts.gradle.org services.gradle.org rubygems.org index.rubygems.org api.nuget.org repo.packagist.org \
    repo.hex.pm builds.hex.pm pub.dev hackage.haskell.org cran.r-project.org cloud.r-project.org cache.nixos.org";

/// Takes a file's text, and returns what of it a sandbox may have.
type Filter = fn(&str) -> String;

const FILES_IN_HOME: [(&str, Filter); 11] = [
    (".npmrc", npm_lines),
    (".yarnrc", npm_lines),
    (".config/pip/pip.conf", pip_lines),
    (".pip/pip.conf", pip_lines),
    (".config/go/env", go_lines),
    (".condarc", conda_lines),
    (".config/uv/uv.toml", toml_without_secrets),
    (".bunfig.toml", toml_without_secrets),
    (".cargo/config.toml", cargo_tables),
    (".m2/settings.xml", maven_mirrors),
    (".yarnrc.yml", yarn_lines),
];
/// A sandbox reads these files as they are, unless they hold credentials.
const FILES_OF_THE_SYSTEM: [(&str, Filter); 4] = [
    ("/etc/pip.conf", pip_lines),
    ("/etc/npmrc", npm_lines),
    ("/usr/local/etc/npmrc", npm_lines),
    ("/etc/uv/uv.toml", toml_without_secrets),
];

/// A file that is missing, or is not text, has no settings.
pub(crate) fn read_settings(path: &Path) -> String {
    without_bom(&std::fs::read_to_string(path).unwrap_or_default()).into()
}

impl SandboxPlan {
    /// Gives the sandbox the owner's registry settings, without credentials. Returns the mirrors that the settings
    /// name.
    pub fn add_registry_settings(&mut self) -> Result<Vec<Destination>> {
        static CERTIFICATES: LazyLock<Regex> = LazyLock::new(|| {
            pattern(r#"(?mi)^\s*(?:cafile|cert|cainfo|httpsCaFilePath|ssl_verify)\s*[=: ]\s*"?(/[^"\r\n]*)"#)
        });
        let mut all = Vec::new();
        for (path, filter) in FILES_OF_THE_SYSTEM {
            let whole = read_settings(path.as_ref());
            let settings = without_credentials(&filter(&whole)).into_owned();
            if holds_credentials(&whole) {
                self.place_file(&Path::new(path).canonicalize()?, &settings)?;
            }
            all.push(settings);
        }
        for (name, filter) in FILES_IN_HOME {
            let settings = without_credentials(&filter(&read_settings(&self.owners_path(name)))).into_owned();
            for found in CERTIFICATES.captures_iter(&settings) {
                self.read(found[1].trim());
            }
            self.place_in_home(name, &settings)?;
            all.push(settings);
        }
        all.extend(
            variables::own().filter(|(name, _)| variables::is_listed(variables::MIRRORS, name)).map(|(_, value)| value),
        );
        Ok(Destination::all_in(&all.join("\n")))
    }
}

/// Returns the lines that start with one of `keys`, and the indented lines that go on from them.
fn lines_of(settings: &str, keys: &str) -> String {
    if settings.is_empty() {
        return String::new();
    }
    let wanted = pattern(&format!("(?i)^(?:{keys})"));
    let mut is_wanted = false;
    let keep = |line: &&str| {
        let goes_on = line.starts_with([' ', '\t', '-']) && !line.split("://").next().unwrap_or(line).contains('=');
        is_wanted = wanted.is_match(line.trim_start()) || (is_wanted && goes_on);
        is_wanted
    };
    settings.lines().filter(keep).map(|line| format!("{line}\n")).collect()
}

fn npm_lines(settings: &str) -> String {
    lines_of(settings, r#""?(@[\w.-]+:)?registry\b|(cafile|strict-ssl|ignore-scripts|legacy-peer-deps|save-exact)\b"#)
}

fn yarn_lines(settings: &str) -> String {
    lines_of(&settings.replace("\n ", "\n#"), "npmRegistryServer|httpsCaFilePath|unsafeHttpWhitelist")
}

fn pip_lines(settings: &str) -> String {
    lines_of(settings, r"\[|((extra[-_])?index[-_]url|trusted[-_]host|cert|timeout)\s*[=:]")
}

fn go_lines(settings: &str) -> String {
    lines_of(settings, "GO(PROXY|NOPROXY|PRIVATE|SUMDB|NOSUMDB|FLAGS|TOOLCHAIN)=")
}

fn conda_lines(settings: &str) -> String {
    let kept = lines_of(settings, "(default_|custom_)?channels:|channel_alias:|ssl_verify:");
    // conda puts a token in a channel's path.
    if kept.is_empty() { kept } else { pattern(r"/t/[\w-]+").replace_all(&kept, "").into() }
}

/// Keeps Cargo's settings for registries, but not the table `build`, whose folders and wrappers are the owner's own.
fn cargo_tables(settings: &str) -> String {
    let mut document = settings.parse::<DocumentMut>().unwrap_or_default();
    document.retain(|table, _| ["source", "registries", "registry", "http", "net", "target", "alias"].contains(&table));
    toml_without_secrets(&document.to_string())
}

fn toml_without_secrets(settings: &str) -> String {
    struct Remover;
    impl VisitMut for Remover {
        fn visit_table_like_mut(&mut self, table: &mut dyn toml_edit::TableLike) {
            let is_private = |key: &&str| is_named_as_secret(key) || key.contains("proxy") || key.contains("cache");
            let keys: Vec<_> = table.iter().map(|(key, _)| key).filter(is_private).map(String::from).collect();
            for key in &keys {
                table.remove(key);
            }
            toml_edit::visit_mut::visit_table_like_mut(self, table);
        }
    }
    // The settings are read as values and written again, which drops the comments, where old tokens linger.
    let values = toml_edit::de::from_str::<serde_json::Value>(settings).unwrap_or_default();
    let mut document = toml_edit::ser::to_document(&values).unwrap_or_default();
    Remover.visit_document_mut(&mut document);
    document.to_string()
}

fn maven_mirrors(settings: &str) -> String {
    if settings.is_empty() {
        return String::new();
    }
    let settings = pattern("(?s)<!--.*?-->").replace_all(settings, "");
    let mirrors = pattern("(?s)<mirrors>.*?</mirrors>").find(&settings);
    mirrors.map(|mirrors| format!("<settings>{}</settings>\n", mirrors.as_str())).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_file_keeps_its_mirror_and_loses_its_credentials() {
        let files = [
            "Registry=https://me:hush@mirror.test/\r\n//mirror.test/:_authToken=hush\r\n  _password=hush\r\n; hush",
            "registry \"https://mirror.test\"\n\"//mirror.test/:_authToken\" hush\n",
            "[global]\nextra-index-url =\n    https://hush@mirror.test/simple\nproxy = http://hush:1\n",
            "[global]\nindex_url: https://me:hu@sh@mirror.test/simple\nclient-cert = /hush.pem\n",
            "GOPROXY=https://mirror.test,direct\nGOAUTH=hush\n",
            "channels:\n- https://mirror.test/t/hush-1/main\nproxy_servers:\n  https: http://hush:1\n",
            "# hush\npassword = 'hush'\n[[index]]\nurl = 'https://me:hush@mirror.test/simple'\n",
            "[install]\nregistry = { url = 'https://mirror.test', token = 'hush' }\n",
            "[env]\nA = 'hush'\n[registries.ours]\nindex = 'sparse+https://mirror.test/'\ntoken = 'hush'\n",
            "<settings><servers><password>hush</password></servers><mirrors><!-- hush --><url>https://mirror.test</url></mirrors>",
            "npmRegistryServer: \"https://mirror.test\"\nnpmAuthToken: hush\nnpmScopes:\n  a:\n    npmAuthToken: hush\n",
        ];
        for ((name, filter), settings) in FILES_IN_HOME.into_iter().zip(files) {
            let kept = without_credentials(&filter(settings)).into_owned();
            assert!(!kept.contains("hu"), "{name}: {kept}");
            assert_eq!(Destination::all_in(&kept), ["mirror.test:443".parse().unwrap()], "{name}: {kept}");
        }
    }
}
