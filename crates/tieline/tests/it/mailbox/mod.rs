//! The mailbox, against dotline's tables of commands and routes.

mod channel;
mod clients;
mod commands;
mod hook;
mod import;
mod routes;

use serde_json::{Value, json};
use tieline_testkit::{App, Server, Site};

use crate::write;

/// `tieline serve`, and a sender with the mailbox's main token.
struct MailboxRig {
    server: Server,
    dot: App,
    site: Site,
}

impl MailboxRig {
    async fn new() -> Self {
        Self::on(Site::default()).await
    }

    async fn on(site: Site) -> Self {
        let server = site.start(&["serve", "--port", "0"]).await;
        Self { dot: App::new(&server.url, &site.token("token")), server, site }
    }

    async fn send(&self, text: &str) -> i64 {
        post(&self.dot, json!({ "text": text })).await.1["id"].as_i64().unwrap()
    }

    async fn pending(&self) -> Value {
        parse(&self.site.ok(&["pending", "--json"]).await)
    }
}

fn parse(text: &str) -> Value {
    serde_json::from_str(text).unwrap_or_else(|error| panic!("{error} in {text}"))
}

async fn post(app: &App, body: Value) -> (u16, Value) {
    let response = app.post("/v1/messages").body(body.to_string()).send().await.unwrap();
    (response.status().as_u16(), response.json().await.unwrap())
}

async fn get(app: &App, path: &str) -> Value {
    app.get(path).send().await.unwrap().error_for_status().unwrap().json().await.unwrap()
}
