//! A chat app: calls the hub's MCP tools with a token.

use std::collections::VecDeque;

use reqwest::RequestBuilder;
use serde_json::{Value, json};

use crate::within;

#[derive(Clone)]
pub struct App {
    pub http: reqwest::Client,
    pub url: String,
    pub token: String,
    cursor: Value,
    /// Updates that were fetched and that no [`Self::next`] has asked for yet.
    unread: VecDeque<Value>,
}

impl App {
    pub fn new(url: &str, token: &str) -> Self {
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        Self { http, url: url.into(), token: token.trim().into(), cursor: "0".into(), unread: VecDeque::new() }
    }

    pub fn get(&self, path: &str) -> RequestBuilder {
        self.http.get(format!("{}{path}", self.url)).bearer_auth(&self.token)
    }

    pub fn post(&self, path: &str) -> RequestBuilder {
        self.http.post(format!("{}{path}", self.url)).bearer_auth(&self.token)
    }

    /// The status and the body of one of the hub's operations, called as the command line does.
    pub async fn operate(&self, name: &str, arguments: Value) -> (u16, Value) {
        let response = self.post(&format!("/v1/call/{name}")).json(&arguments).send().await.unwrap();
        (response.status().as_u16(), response.json().await.unwrap())
    }

    /// Returns an app with a new token of the same account. This app's token has to be an owner's.
    pub async fn grant(&self, name: &str, scope: &str) -> Self {
        let (status, made) = self.operate("token_create", json!({ "name": name, "scope": scope })).await;
        assert_eq!(status, 200, "{made}");
        Self {
            token: made["token"].as_str().unwrap().into(),
            cursor: "0".into(),
            unread: VecDeque::new(),
            ..self.clone()
        }
    }

    /// The same app, calling another address.
    pub fn at(&self, url: &str) -> Self {
        Self { url: url.into(), ..self.clone() }
    }

    /// A JSON-RPC response.
    pub async fn rpc(&self, method: &str, params: Value) -> reqwest::Result<Value> {
        let request = self.post("/mcp").json(&json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params }));
        request.send().await?.error_for_status()?.json().await
    }

    /// A tool's whole result. `tool` is its name without `bridge__`.
    pub async fn try_call(&self, tool: &str, arguments: Value) -> reqwest::Result<Value> {
        let mut response =
            self.rpc("tools/call", json!({ "name": format!("bridge__{tool}"), "arguments": arguments })).await?;
        assert!(response["result"].is_object(), "{tool}: {response}");
        Ok(response["result"].take())
    }

    /// The `structuredContent` of a call that must succeed.
    pub async fn call(&self, tool: &str, arguments: Value) -> Value {
        let mut result = self.try_call(tool, arguments).await.unwrap();
        assert_ne!(result["isError"], true, "{tool}: {result}");
        result["structuredContent"].take()
    }

    /// The reason for a call that must be refused.
    pub async fn refused(&self, tool: &str, arguments: Value) -> String {
        let result = self.try_call(tool, arguments).await.unwrap();
        assert_eq!(result["isError"], true, "{tool}: {result}");
        result["content"][0]["text"].as_str().unwrap().into()
    }

    /// Requests work and returns its task id.
    pub async fn request(&self, text: &str) -> String {
        self.call("host_request", json!({ "text": text })).await["task"].as_str().unwrap().into()
    }

    pub async fn followup(&self, task: &str, text: &str) -> Value {
        self.call("host_followup", json!({ "task": task, "text": text })).await
    }

    pub async fn state(&self, task: &str) -> Value {
        self.call("host_status", json!({ "task": task })).await["task"]["state"].take()
    }

    /// Waits for a task's next update of one kind. A question or an ending that comes first fails the test.
    pub async fn next(&mut self, task: &str, kind: &str) -> Value {
        let is_wanted = |update: &Value| {
            update["task"] == task
                && [kind, "question", "completed", "failed"].iter().any(|kind| update["kind"] == *kind)
        };
        let update = self.hear(&format!("{kind} on {task}"), is_wanted).await;
        assert_eq!(update["kind"], kind, "{update:#}");
        update
    }

    /// Waits for the next update that `is_wanted` accepts.
    pub async fn hear(&mut self, what: &str, is_wanted: impl Fn(&Value) -> bool) -> Value {
        let waiting = async {
            loop {
                if let Some(index) = self.unread.iter().position(&is_wanted) {
                    return self.unread.remove(index).unwrap();
                }
                let mut page =
                    self.call("host_updates", json!({ "cursor": self.cursor, "wait": 30, "kinds": ["all"] })).await;
                self.cursor = page["cursor"].take();
                self.unread.extend(page["updates"].as_array().unwrap().iter().cloned());
            }
        };
        within(what, waiting).await
    }

    /// Drops the updates that were fetched and not asked for.
    pub fn forget(&mut self) {
        self.unread.clear();
    }

    /// Waits for the next update that tells of a work log's entry of this kind.
    pub async fn logged(&mut self, kind: &str) -> Value {
        self.hear(kind, |update| update["log_kind"] == kind).await
    }

    /// Requests work, and waits for its first update of one kind.
    pub async fn work(&mut self, text: &str, kind: &str) -> Value {
        let task = self.request(text).await;
        self.next(&task, kind).await
    }
}
