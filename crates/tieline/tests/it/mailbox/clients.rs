//! The standalone scripts in `clients/`, and the program's own `send`.

use std::path::Path;

use serde_json::json;
use tieline_testkit::{CommandOutput, assert_has, program, within};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

use super::{MailboxRig, get, parse, write};
use crate::{each, text};

#[derive(Clone, Copy)]
enum MailboxClient {
    Shell,
    PowerShell,
    Program,
}

impl MailboxClient {
    async fn run(self, rig: &MailboxRig, url: &str, arguments: &[&str]) -> CommandOutput {
        let script =
            |name: &str| Path::new(env!("CARGO_MANIFEST_DIR")).join("../../clients").join(name).display().to_string();
        let mut command = match self {
            Self::Shell => rig.site.command_of("bash", &[&script("tieline.sh")]),
            Self::PowerShell => {
                rig.site.command_of("pwsh", &["-NoProfile", "-NonInteractive", "-File", &script("tieline.ps1")])
            }
            Self::Program => rig.site.command_of(program("tieline"), &[]),
        };
        command.args(arguments.iter().map(|argument| match (self, argument.strip_prefix("--")) {
            // It takes both spellings, and `--topic` and `--after` stay as they are to show that.
            (Self::PowerShell, Some(flag @ ("client-id" | "file" | "minutes"))) => {
                format!("-{}", flag.replace('-', ""))
            }
            _ => argument.to_string(),
        }));
        // A proxy that was obeyed would fail every call: nothing answers on the discard port.
        command.envs([
            ("TIELINE_URL", url),
            ("TIELINE_TOKEN_FILE", "saved token"),
            ("http_proxy", "http://127.0.0.1:9"),
        ]);
        command.envs([
            ("POWERSHELL_TELEMETRY_OPTOUT", "1"),
            ("POWERSHELL_UPDATECHECK", "Off"),
            ("DOTNET_SYSTEM_GLOBALIZATION_INVARIANT", "1"),
        ]);
        CommandOutput::of(&mut command, b"").await
    }

    async fn keeps_the_rules(self) {
        let rig = MailboxRig::new().await;
        let url = &rig.server.url;
        write(&rig.site, "saved token", format!("\u{feff}{}\r\n", rig.site.token("token")));
        write(&rig.site, "note.txt", "\u{feff}첫 줄 😀\r\n\t\"a\\b\" $(c) %s & d\u{1}\r\n");
        write(&rig.site, "utf16.txt", b"\xff\xfeh\0i\0");
        let ok = async |arguments: &[&str]| {
            let ran = self.run(&rig, url, arguments).await;
            assert_eq!(ran.code, 0, "{arguments:?}: {ran:#?}");
            ran.stdout
        };
        let refused = async |url: &str, arguments: &[&str]| {
            let ran = self.run(&rig, url, arguments).await;
            assert!(ran.code == 1 && ran.stdout.is_empty(), "{arguments:?}: {ran:#?}");
            ran.stderr
        };

        assert_eq!(ok(&["health"]).await, "{\"ok\":true}\n");
        assert_eq!(ok(&["send", "Review", "this", "--topic", "리뷰", "--client-id", "c1"]).await, "1\n");
        assert_eq!(ok(&["send", "Again", "--client-id", "c1"]).await, "already delivered: message 1\n");
        assert_eq!(ok(&["send", "--file", "note.txt"]).await, "2\n");
        let sent = get(&rig.dot, "/v1/messages").await["messages"].take();
        assert_eq!(each(&sent, "text"), json!(["Review this", "첫 줄 😀\n\t\"a\\b\" $(c) %s & d\u{1}"]));
        assert_eq!(
            (text(&sent[0]["topic"]), text(&sent[1]["client_id"]).split('-').nth(2).unwrap().as_bytes()[0]),
            ("리뷰", b'4')
        );

        assert_has!(refused(url, &["wait", "2", "--minutes", "0"]).await, "no reply to message 2");
        let (waited, _) = tokio::join!(ok(&["wait", "2"]), rig.site.ok(&["reply", "2", "네 \"ok\"\n\u{1b}[2Jdone"]));
        assert_eq!(waited, "네 \"ok\"\ndone\n");
        assert_eq!(each(&parse(&ok(&["replies", "--after", "0"]).await)["replies"], "to"), json!([2]));
        assert_has!(refused(url, &["wait", "0"]).await, "message");
        assert_has!(refused(url, &["send", "--file", "utf16.txt"]).await, "not UTF-8");
        assert_has!(refused("http://hub.invalid", &["send", "Hello"]).await, "https");

        // A relay that delivers the first try and loses its answer.
        let relay = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let relay_url = format!("http://{}", relay.local_addr().unwrap());
        let hub = url.trim_start_matches("http://");
        let lose_then_pass = async {
            let mut client = relay.accept().await.unwrap().0;
            let mut server = TcpStream::connect(hub).await.unwrap();
            let (mut from_hub, mut to_hub) = server.split();
            tokio::select! { _ = tokio::io::copy(&mut client, &mut to_hub) => {}, _ = from_hub.read_u8() => {} }
            drop(client);
            let mut client = relay.accept().await.unwrap().0;
            let mut server = TcpStream::connect(hub).await.unwrap();
            let _ = tokio::io::copy_bidirectional(&mut client, &mut server).await;
        };
        let (ran, ()) =
            tokio::join!(self.run(&rig, &relay_url, &["send", "Once"]), within("two tries", lose_then_pass));
        assert_eq!(ran.stdout, "already delivered: message 3\n", "{ran:#?}");

        let redirect = async {
            let mut client = relay.accept().await.unwrap().0;
            client.read_u8().await.unwrap();
            let answer = format!("HTTP/1.1 307 Elsewhere\r\nLocation: {url}/v1/health\r\nContent-Length: 0\r\n\r\n");
            client.write_all(answer.as_bytes()).await.unwrap();
            let _ = client.read_to_end(&mut Vec::new()).await;
        };
        assert_has!(tokio::join!(refused(&relay_url, &["health"]), redirect).0, "307");
        let hang_up = async {
            loop {
                drop(relay.accept().await);
            }
        };
        let reason = tokio::select! { reason = refused(&relay_url, &["send", "Lost", "--client-id", "c9"]) => reason, () = hang_up => unreachable!() };
        assert_has!(reason, "may have arrived", " c9,");
    }
}

#[tokio::test]
async fn the_shell_script() {
    MailboxClient::Shell.keeps_the_rules().await;
}

#[tokio::test]
async fn the_powershell_script() {
    assert!(which::which("pwsh").is_ok(), "this test needs PowerShell; run it through scripts/test");
    MailboxClient::PowerShell.keeps_the_rules().await;
}

#[tokio::test]
async fn the_program() {
    MailboxClient::Program.keeps_the_rules().await;
}
