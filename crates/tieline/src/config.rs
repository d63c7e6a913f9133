//! `config.toml`: the hub's settings, and where commands find a hub.

use std::num::NonZeroU32;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use tieline_core::Retention;
use tieline_host::policy::Timeout;
use tieline_hub::{OidcProvider, Settings, is_local};
use toml_edit::{DocumentMut, Item, Value};
use url::{Host, Url};

use crate::{
    home::{self, TielineHome},
    terminal,
};

const DEFAULT_PORT: u16 = 8790;
const CONFIG_FILE: &str = "config.toml";
const DEFAULTS: &str = "url = \"http://127.0.0.1:8790\"\nport = 8790\ntrust = \"data\"\n";

/// What a coding session is told to make of the mailbox's messages.
#[derive(Clone, Copy, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum MailboxTrust {
    Data,
    Orders,
}

impl<'de> Deserialize<'de> for MailboxTrust {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?
            .trim()
            .parse()
            .map_err(|_| serde::de::Error::custom("trust is \"data\" or \"orders\""))
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ConfigFile {
    url: Option<String>,
    port: Option<u16>,
    trust: Option<MailboxTrust>,
    origins: Vec<String>,
    public_url: Option<String>,
    trusted_hosts: Vec<String>,
    heartbeat: Option<Timeout>,
    rate_burst: Option<NonZeroU32>,
    rate_per_second: Option<NonZeroU32>,
    keep_events_days: Option<u16>,
    keep_attachments_days: Option<u16>,
    oidc: Option<OidcConfig>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct OidcConfig {
    issuer: String,
    client_id: String,
    #[serde(default)]
    domains: Vec<String>,
}

impl OidcConfig {
    fn provider(&self) -> Result<OidcProvider> {
        let issuer = self.issuer.trim();
        let url = Url::parse(issuer).ok().filter(|url| url.scheme() == "https" || is_local(url.host()));
        url.context(
            "`issuer` under [oidc] in config.toml is the provider's https address, like https://accounts.google.com",
        )?;
        Ok(OidcProvider {
            issuer: issuer.into(),
            client_id: self.client_id.trim().into(),
            client_secret: home::variable("OIDC_SECRET").map(|secret| secret.to_string_lossy().trim().into()),
            domains: self.domains.iter().map(|domain| domain.trim().trim_start_matches('@').into()).collect(),
        })
    }
}

impl ConfigFile {
    pub fn load(home: &TielineHome) -> Result<Self> {
        let path = home.path.join(CONFIG_FILE);
        if !path.exists() {
            return Ok(Self::default());
        }
        toml_edit::de::from_str(&terminal::read_file(&path)?).with_context(|| format!("fix {}", path.display()))
    }

    pub fn port(&self) -> u16 {
        self.port.unwrap_or(DEFAULT_PORT)
    }

    pub fn trust(&self) -> MailboxTrust {
        self.trust.unwrap_or(MailboxTrust::Data)
    }

    /// Writes the settings that dotline's users expect to find, unless there is a file.
    pub fn write_default(home: &TielineHome) -> Result<()> {
        home.create()?;
        if !home.path.join(CONFIG_FILE).exists() {
            home::write_private(&home.path.join(CONFIG_FILE), DEFAULTS)?;
        }
        Ok(())
    }

    /// Copies dotline's three settings into a home, wherever that has not chosen its own.
    pub fn copy_dotline_settings_to(&self, home: &TielineHome) -> Result<()> {
        Self::write_default(home)?;
        let path = home.path.join(CONFIG_FILE);
        let defaults = DEFAULTS.parse::<DocumentMut>()?;
        let mut document: DocumentMut = terminal::read_file(&path)?.parse()?;
        let port = self.port.map(|port| i64::from(port).into());
        let trust = self.trust.map(|trust| trust.to_string().into());
        let plain = |item: &Item| item.as_value().map(|value| value.clone().decorated("", "").to_string());
        let mut changed = false;
        for (name, theirs) in [("url", self.url.as_ref().map(Value::from)), ("port", port), ("trust", trust)] {
            let ours = document.get(name).and_then(plain);
            if let Some(theirs) = theirs.map(Item::Value).filter(|theirs| plain(theirs) != ours)
                && (ours.is_none() || ours == plain(&defaults[name]))
            {
                document[name] = theirs;
                changed = true;
            }
        }
        if changed {
            home::write_private(&path, &format!("{}\n", document.to_string().trim_end()))?;
        }
        Ok(())
    }

    pub fn hub_settings(&self, home: &TielineHome) -> Result<Settings> {
        let defaults = Settings::new(home.channels(), tieline_host::secrets::masker(&home.layout()));
        let parse = |origin: &String| {
            Url::parse(origin).ok().filter(Url::has_host).with_context(|| {
                format!("{origin:?} in config.toml is not an address; write it like \"https://tieline.example.com\"")
            })
        };
        let host = |host: &String| {
            Host::parse(host.trim()).with_context(|| {
                format!(
                    "{host:?} in `trusted_hosts` in config.toml is not a host; give a name or an address, with no port"
                )
            })
        };
        Ok(Settings {
            public_url: self
                .public_url
                .as_deref()
                .map(public_url)
                .transpose()
                .context("fix `public_url` in config.toml")?,
            trusted_hosts: self.trusted_hosts.iter().map(host).collect::<Result<_>>()?,
            origins: self.origins.iter().chain(&self.url).map(parse).collect::<Result<_>>()?,
            heartbeat: self.heartbeat.map_or(defaults.heartbeat, Timeout::duration),
            rate_burst: self.rate_burst.unwrap_or(defaults.rate_burst),
            rate_per_second: self.rate_per_second.unwrap_or(defaults.rate_per_second),
            provider: self.oidc.as_ref().map(OidcConfig::provider).transpose()?,
            retention: Retention {
                events: self.keep_events_days.unwrap_or(defaults.retention.events),
                attachments: self.keep_attachments_days.unwrap_or(defaults.retention.attachments),
            },
            ..defaults
        })
    }
}

/// Returns the address of the hub that commands talk to: the hub that the environment names, the one running on this
/// home, or the config's.
pub fn hub_url(home: &TielineHome) -> Result<String> {
    if let Some(url) = home::variable("URL") {
        return origin(&url.to_string_lossy()).context("fix TIELINE_URL");
    }
    if let Some(url) = home.running_hub() {
        return Ok(url);
    }
    let config = ConfigFile::load(home)?;
    match &config.url {
        Some(url) => origin(url).context("fix `url` in config.toml"),
        None => Ok(format!("http://127.0.0.1:{}", config.port())),
    }
}

/// Parses the address that chat apps reach.
pub fn public_url(text: &str) -> Result<Url> {
    ensure!(
        text.trim().to_lowercase().starts_with("https://"),
        "a public address is https, like https://tieline.example.com"
    );
    Ok(Url::parse(&origin(text)?)?)
}

/// Parses a hub's address. Plain HTTP would show the token to the network, so it is taken only for this machine.
pub fn origin(text: &str) -> Result<String> {
    let url = Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.context("a hub's address looks like https://tieline.example.com or http://127.0.0.1:8790")?;
    let origin = url.origin().ascii_serialization();
    ensure!(url.as_str() == format!("{origin}/"), "a hub's address has no path, query or password: use {origin}");
    ensure!(
        url.scheme() == "https" || is_local(url.host()),
        "plain http would expose the token; use https, or 127.0.0.1 on this machine"
    );
    Ok(origin)
}
