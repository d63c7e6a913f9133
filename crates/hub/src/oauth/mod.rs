//! The hub as its own OAuth 2.1 server, as MCP's authorization specification asks.
//!
//! Every client is public and proves itself by PKCE. A consent becomes a credential with the scope `app`, and the
//! client's tokens are passes for that credential, which open only the MCP address that they were given for.

mod apps;
mod authorize;
mod clients;
pub mod device;
mod token;

use axum::{
    Json,
    extract::State,
    http::{HeaderMap, StatusCode, Uri},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tieline_core::Refusal;
use tieline_store::hub::Credential;
use url::Url;

pub(crate) use self::apps::{is_app, name_of};
pub use self::{
    apps::{Disconnect, GrantComputer, ListApps},
    device::DecideJoin,
};
use crate::{
    CODE_MODE_PATH, Hub, INSTANCE_HEADER, MCP_PATH,
    auth::Kind,
    http::{self, Route},
};

pub const METADATA_PATH: &str = "/.well-known/oauth-protected-resource";
const SCOPE: &str = "app";

/// Whom a token was given to, and for which of the hub's origins.
#[derive(Clone, Serialize, Deserialize)]
struct Grant {
    client_id: String,
    origin: String,
}

/// An error in the form of RFC 6749.
struct Denial(&'static str, String);

fn deny<T>(code: &'static str, why: impl Into<String>) -> Result<T, Denial> {
    Err(Denial(code, why.into()))
}

impl From<Refusal> for Denial {
    fn from(refusal: Refusal) -> Self {
        Self("temporarily_unavailable", refusal.to_string())
    }
}

impl From<tieline_store::Error> for Denial {
    fn from(error: tieline_store::Error) -> Self {
        Refusal::from(error).into()
    }
}

impl IntoResponse for Denial {
    fn into_response(self) -> Response {
        let status =
            if self.0 == "temporarily_unavailable" { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::BAD_REQUEST };
        (status, Json(json!({ "error": self.0, "error_description": self.1 }))).into_response()
    }
}

/// The endpoints have the paths that a client guesses when discovery fails.
pub(crate) fn routes() -> Vec<Route> {
    vec![
        ("/.well-known/oauth-authorization-server", get(server_metadata)),
        ("/authorize", get(authorize::ask).post(authorize::decide)),
        ("/register", post(clients::register)),
        (device::START_PATH, post(device::start)),
        (device::PAGE_PATH, get(device::ask).post(device::decide)),
        ("/token", post(token::issue)),
        ("/revoke", post(token::revoke)),
        (METADATA_PATH, get(resource_metadata)),
        ("/.well-known/oauth-protected-resource/mcp", get(resource_metadata)),
        ("/.well-known/oauth-protected-resource/mcp/code", get(resource_metadata)),
    ]
}

/// RFC 9728, which a 401 points clients to.
async fn resource_metadata(State(hub): State<Hub>, uri: Uri, headers: HeaderMap) -> impl IntoResponse {
    let (origin, path) =
        (http::origin(&hub, &headers), if uri.path().ends_with(CODE_MODE_PATH) { CODE_MODE_PATH } else { MCP_PATH });
    let metadata = json!({
        "resource": format!("{origin}{path}"),
        "resource_name": "tieline",
        "authorization_servers": [origin],
        "scopes_supported": [SCOPE],
        "bearer_methods_supported": ["header"],
    });
    ([(INSTANCE_HEADER, hub.instance())], Json(metadata))
}

/// RFC 8414.
async fn server_metadata(State(hub): State<Hub>, headers: HeaderMap) -> Json<Value> {
    let origin = http::origin(&hub, &headers);
    Json(json!({
        "issuer": origin,
        "authorization_endpoint": format!("{origin}/authorize"),
        "token_endpoint": format!("{origin}/token"),
        "registration_endpoint": format!("{origin}/register"),
        "device_authorization_endpoint": format!("{origin}{}", device::START_PATH),
        "revocation_endpoint": format!("{origin}/revoke"),
        "scopes_supported": [SCOPE],
        "response_types_supported": ["code"],
        "grant_types_supported": ["authorization_code", "refresh_token", device::GRANT_TYPE],
        "code_challenge_methods_supported": ["S256"],
        "token_endpoint_auth_methods_supported": ["none"],
        "revocation_endpoint_auth_methods_supported": ["none"],
        "client_id_metadata_document_supported": true,
        "authorization_response_iss_parameter_supported": true,
    }))
}

/// A missing `resource` is ours, since some clients send none.
fn check_resource(resource: Option<&str>, origin: &str) -> Result<(), Denial> {
    let is_ours = |url: Url| {
        url.origin().ascii_serialization() == origin
            && ["", MCP_PATH, CODE_MODE_PATH].contains(&url.path().trim_end_matches('/'))
    };
    match resource {
        Some(resource) if !Url::parse(resource).is_ok_and(is_ours) => {
            deny("invalid_target", format!("the only resource here is {origin}{MCP_PATH}"))
        }
        _ => Ok(()),
    }
}

/// The app whose access token this is, if it was given for the origin that it now comes to.
pub(crate) async fn app_of(hub: &Hub, token: &str, headers: &HeaderMap) -> Result<Option<Credential>, Refusal> {
    let found = Kind::ACCESS.find::<Grant>(hub, token).await?;
    Ok(found.filter(|found| found.doc.origin == http::origin(hub, headers)).map(|found| found.credential))
}
