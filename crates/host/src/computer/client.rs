//! Calls one computer, with its token.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use reqwest::{Method, RequestBuilder, Response};
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};
use tieline_core::{QuestionId, limits, secret};

/// This timeout is just over the time that the computer gives a call.
const CALL_TIMEOUT: Duration = Duration::from_secs(58);
/// A computer that takes this long to say whether it is being driven is of no use to a person either.
const CLOSING_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(crate) struct ComputerClient {
    http: reqwest::Client,
    pub(super) url: String,
    pub(super) token: SecretString,
    /// Where the task's folder is, in the computer.
    pub workspace: PathBuf,
}

impl ComputerClient {
    /// The name under which the worker, and tieline on its behalf, hold the desktop.
    pub const WORKER: &str = "worker";

    pub(super) fn new(url: String, token: SecretString, workspace: PathBuf) -> Result<Self> {
        let builder = reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(CALL_TIMEOUT);
        Ok(Self { http: builder.redirect(reqwest::redirect::Policy::none()).build()?, url, token, workspace })
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("{}/{path}", self.url)).bearer_auth(self.token.expose_secret())
    }

    /// Calls a tool and returns its MCP result, which may be a refusal.
    pub async fn call(&self, holder: &str, tool: &str, arguments: Value) -> Result<Value> {
        self.call_with(self.request(Method::POST, "mcp"), holder, tool, arguments).await
    }

    async fn call_with(&self, request: RequestBuilder, holder: &str, tool: &str, arguments: Value) -> Result<Value> {
        let params = json!({ "name": tool, "arguments": arguments });
        let call = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params });
        let request = request.header("x-computer-holder", holder).json(&call);
        let mut answer: Value = send(request).await?.json().await?;
        ensure!(answer["result"].is_object(), "the computer refused the call: {}", answer["error"]["message"]);
        Ok(answer["result"].take())
    }

    /// Makes a call of tieline's own, which has to succeed. The viewer does not list it among the worker's calls.
    async fn succeed(&self, tool: &str, arguments: Value) -> Result<Value> {
        let request = self.request(Method::POST, "mcp").header("x-computer-supervisor", "tieline");
        let result = self.call_with(request, Self::WORKER, tool, arguments).await?;
        ensure!(result["isError"] != true, "{}", result["content"][0]["text"].as_str().unwrap_or_default());
        Ok(result)
    }

    pub(super) async fn data(&self, tool: &str, arguments: Value) -> Result<Value> {
        Ok(self.succeed(tool, arguments).await?["structuredContent"].take())
    }

    /// Captures the screen or one window, as a PNG in base64.
    pub async fn screenshot(&self, window: Option<String>) -> Result<String> {
        let result = self.succeed("capture", json!({ "mode": "image", "window": window })).await?;
        Ok(result["content"][0]["data"].as_str().context("the computer gave no picture")?.into())
    }

    /// Downloads a file from the computer's home, or as much of it as shows that it is too large to attach.
    pub async fn file(&self, path: &str) -> Result<Vec<u8>> {
        let ticket: Value =
            send(self.request(Method::POST, "files/download").query(&[("path", path)])).await?.json().await?;
        let mut response = send(self.request(Method::GET, ticket["url"].as_str().unwrap_or_default())).await?;
        let mut bytes = Vec::new();
        while bytes.len() <= limits::ATTACHMENT_BYTES
            && let Some(chunk) = response.chunk().await?
        {
            bytes.extend(chunk);
        }
        Ok(bytes)
    }

    pub async fn replace_secrets(&self, secrets: &secret::SecretSet) -> Result<()> {
        send(self.request(Method::PUT, "secrets").json(secrets)).await.map(drop)
    }

    /// Shows a question to whoever opens the viewer. With no question, the call gives a person who is handing back a
    /// moment to do so.
    pub async fn show_request(&self, question: Option<(QuestionId, &str)>) -> Result<()> {
        let arguments = match question {
            Some((id, text)) => json!({ "action": "ask_person", "text": text, "name": id.to_string(), "timeout": 0 }),
            None => json!({ "action": "ask_person", "text": "", "timeout": 2 }),
        };
        self.data("state", arguments).await.map(drop)
    }

    /// Returns whether a person still has control after up to `seconds`. If nobody has, nobody can take it any more.
    pub(super) async fn is_driven_after(&self, seconds: u8) -> bool {
        let request = self.request(Method::POST, "closing").query(&[("wait", seconds)]);
        let answer = async {
            anyhow::Ok(
                send(request.timeout(CLOSING_TIMEOUT + Duration::from_secs(seconds.into())))
                    .await?
                    .json::<Value>()
                    .await?,
            )
        };
        answer.await.is_ok_and(|answer| answer["driving"] == true)
    }
}

async fn send(request: RequestBuilder) -> Result<Response> {
    let response = request.send().await.map_err(reqwest::Error::without_url).context("the computer did not answer")?;
    if !response.status().is_success() {
        let status = response.status();
        let body = response.json::<Value>().await.unwrap_or_default();
        bail!("{}", body["error"].as_str().map_or(format!("the computer answered {status}"), Into::into));
    }
    Ok(response)
}
