//! Checks the public address from the outside, the way that a chat app meets it.

use anyhow::{Context, Result, anyhow, ensure};
use reqwest::{Method, header::WWW_AUTHENTICATE};
use serde_json::{Value, json};
use tieline_hub::{INSTANCE_HEADER, MCP_PATH, auth::oauth::METADATA_PATH};

use crate::{
    client::{HttpClient, REQUEST_TIMEOUT},
    home::{self, APP_TOKEN, TielineHome},
};

pub async fn check(home: &TielineHome, public: &str, instance: &str) -> Result<String> {
    let anonymous = HttpClient::anonymous(public.into())?;
    let mcp = format!("{public}{MCP_PATH}");
    let request = async |method, path: &str| {
        let answer = anonymous.request(method, path, REQUEST_TIMEOUT).send().await;
        answer.map_err(|error| {
            anyhow!(
                "{public} does not answer ({}); check the tunnel or proxy, and its certificate",
                anyhow!(error).root_cause()
            )
        })
    };
    let metadata = request(Method::GET, &format!("{METADATA_PATH}{MCP_PATH}")).await?;
    ensure!(
        metadata.headers().get(INSTANCE_HEADER).is_some_and(|named| named == instance),
        "{public} does not lead to this hub (it answered {}); have it pass every path here, with no sign-in of its own",
        metadata.status()
    );
    let metadata: Value = metadata.json().await?;
    ensure!(
        metadata["resource"] == *mcp,
        "the proxy hides its own name from the hub; have it pass on the Host header, or set X-Forwarded-Proto"
    );
    let server: Value =
        request(Method::GET, "/.well-known/oauth-authorization-server").await?.json().await.unwrap_or_default();
    ensure!(server["issuer"] == public, "the proxy answers for /.well-known/ itself; have it pass every path here");
    let refused = request(Method::POST, MCP_PATH).await?;
    ensure!(
        refused.status() == 401 && refused.headers().contains_key(WWW_AUTHENTICATE),
        "a call with no token got {} in place of the hub's 401; the proxy must add no token and drop no header",
        refused.status()
    );
    // Only now, when the address is known to lead here, is a token sent to it.
    if let Ok(token) = home::read_token(&home.path.join(APP_TOKEN)) {
        let app = HttpClient::new(public.into(), token)?;
        let call = app
            .request(Method::POST, MCP_PATH, REQUEST_TIMEOUT)
            .json(&json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/list" }));
        app.send(call).await.context("a call with a token failed; the proxy must pass on the Authorization header")?;
    }
    Ok(format!("{mcp} leads here, and asks for a sign-in"))
}
