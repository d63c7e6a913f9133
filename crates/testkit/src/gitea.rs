//! A real Gitea on a free loopback port.

use std::process::Stdio;

use reqwest::Method;
use serde_json::Value;

use crate::{CommandOutput, Server, Site};

/// Every user has this password.
const PASSWORD: &str = "only-for-tests-1";

pub struct Gitea {
    _server: Server,
    address: String,
    http: reqwest::Client,
    // The site is dropped last, so that the server is gone before its folder.
    _site: Site,
}

impl Gitea {
    pub async fn start(users: &[&str]) -> Self {
        let site = Site::in_plain_folder();
        let address = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let port = address.port();
        let folder = site.path("gitea").display().to_string();
        let settings = format!(
            "I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true\nWORK_PATH = {folder}\n\
             [server]\nHTTP_ADDR = 127.0.0.1\nHTTP_PORT = {port}\nROOT_URL = http://{address}/\nDISABLE_SSH = true\n\
             LFS_START_SERVER = true\nOFFLINE_MODE = true\n[database]\nDB_TYPE = sqlite3\nPATH = {folder}/gitea.db\n\
             [security]\nINSTALL_LOCK = true\nPASSWORD_HASH_ALGO = pbkdf2_v1\n[api]\nMAX_RESPONSE_ITEMS = 1\n\
             [cron.update_checker]\nENABLED = false\n[actions]\nENABLED = false\n[log]\nlogger.router.MODE =\n"
        );
        std::fs::create_dir(&folder).unwrap();
        let settings_file = format!("{folder}/app.ini");
        std::fs::write(&settings_file, settings).unwrap();
        let command =
            |arguments: &[&str]| site.command_of("gitea", &[arguments, &["--config", &settings_file]].concat());
        let run = async |arguments: &[&str]| {
            let ran = CommandOutput::of(&mut command(arguments), b"").await;
            assert_eq!(ran.code, 0, "{ran:#?}");
        };
        run(&["migrate"]).await;
        for user in users {
            let email = format!("--email={user}@example.com");
            run(&[
                "admin",
                "user",
                "create",
                "--username",
                user,
                "--password",
                PASSWORD,
                &email,
                "--must-change-password=false",
            ])
            .await;
        }
        let mut server = Server::spawn(command(&["web"]).stderr(Stdio::null()));
        server.until("Starting new Web server").await;
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        Self { _server: server, address: address.to_string(), http, _site: site }
    }

    /// A repository's address for git, with a user's password in it if one is named.
    pub fn remote(&self, user: Option<&str>, repo: &str) -> String {
        let credentials = user.map(|user| format!("{user}:{PASSWORD}@")).unwrap_or_default();
        format!("http://{credentials}{}/{repo}.git", self.address)
    }

    /// Calls the API, which has to succeed. Gitea says that it is starting a moment before it listens, and answers 405
    /// until it has worked out a pull request's merge. Nothing tells of either's end, so both are tried again.
    pub async fn call(&self, user: &str, method: Method, path: &str, body: Value) -> Value {
        let calling = async {
            loop {
                let request = self.http.request(method.clone(), format!("http://{}/api/v1/{path}", self.address));
                match request.basic_auth(user, Some(PASSWORD)).json(&body).send().await {
                    Err(error) => assert!(error.is_connect(), "{error:?}"),
                    Ok(response) if response.status() == 405 => {}
                    Ok(response) => {
                        let status = response.status();
                        let answer = response.text().await.unwrap();
                        assert!(status.is_success(), "{path}: {status} {answer}");
                        return serde_json::from_str(&answer).unwrap_or_default();
                    }
                }
                tokio::time::sleep(std::time::Duration::from_millis(200)).await;
            }
        };
        crate::within(path, calling).await
    }
}
