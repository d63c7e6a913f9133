//! Reads a git remote's address as a place on a forge.

use url::Url;

/// A repository on a server.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct RepoAddress {
    /// The top of the server's pages. For an ssh remote this address is a guess: the same host, over HTTPS.
    pub site: Url,
    /// The repository's path, as in `owner/name`. GitLab nests its groups, and a forge may be served from a folder, so
    /// the path can have more parts.
    pub path: String,
    pub is_ssh: bool,
}

impl RepoAddress {
    /// Returns `None` for a remote that is not on a server, such as a folder.
    pub fn parse(remote: &str) -> Option<Self> {
        let url = match remote.split_once(':') {
            Some((_, rest)) if rest.starts_with("//") => Url::parse(remote).ok()?,
            // This is git's short form for ssh, which has no slash before its colon. A single letter before the colon
            // is a Windows drive.
            Some((host, path)) if host.len() > 1 && !host.contains('/') => {
                Url::parse(&format!("ssh://{host}/{}", path.trim_start_matches('/'))).ok()?
            }
            _ => return None,
        };
        let is_web = matches!(url.scheme(), "http" | "https");
        let site = if is_web { url.origin().ascii_serialization() } else { format!("https://{}", url.host_str()?) };
        let path = url.path().trim_matches('/');
        let path = path.strip_suffix(".git").unwrap_or(path);
        let address = Self { site: site.parse().ok()?, path: path.into(), is_ssh: url.scheme().contains("ssh") };
        path.contains('/').then_some(address)
    }

    pub fn host(&self) -> &str {
        self.site.host_str().unwrap_or_default()
    }

    /// Returns the same repository on a site whose address the owner has given.
    pub fn on_site(self, mut site: Url) -> Self {
        let folder = site.path().trim_matches('/').to_owned();
        let path = self.path.strip_prefix(&format!("{folder}/")).unwrap_or(&self.path);
        site.set_path("");
        Self { site, path: format!("{folder}/{path}").trim_start_matches('/').into(), ..self }
    }

    /// Returns the folder that the forge is served from, the repository's owner and its name, on a forge with no nested
    /// groups.
    pub fn folder_owner_and_name(&self) -> (&str, &str, &str) {
        let mut parts = self.path.rsplitn(3, '/');
        let name = parts.next().unwrap_or_default();
        let owner = parts.next().unwrap_or_default();
        (parts.next().unwrap_or_default(), owner, name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_remote_gives_its_site_and_path() {
        let read = |remote| RepoAddress::parse(remote).map(|address| format!("{} {}", address.site, address.path));
        for remote in [
            "git@github.com:me/app.git",
            "github.com:/me/app",
            "ssh://git@GitHub.com:22/me/app.git/",
            "git+ssh://git@github.com/me/app",
            "https://me:token@github.com/me/app.git",
            "git://github.com/me/app",
        ] {
            assert_eq!(read(remote).as_deref(), Some("https://github.com/ me/app"), "{remote}");
        }
        assert_eq!(read("http://localhost:3000/git/me/app.git").unwrap(), "http://localhost:3000/ git/me/app");
        for remote in ["/srv/git/app.git", "../me/a:b", "file:///srv/git/app", r"C:\me/app", "server:app.git", ""] {
            assert_eq!(read(remote), None, "{remote}");
        }
    }

    #[test]
    fn a_site_in_a_folder_is_the_same_over_ssh_and_the_web() {
        for remote in ["git@example.com:me/app.git", "https://example.com/git/me/app"] {
            let address = RepoAddress::parse(remote).unwrap().on_site("https://example.com:8443/git/".parse().unwrap());
            assert_eq!(address.site.as_str(), "https://example.com:8443/");
            assert_eq!(address.folder_owner_and_name(), ("git", "me", "app"));
        }
    }
}
