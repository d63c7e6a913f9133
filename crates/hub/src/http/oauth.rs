//! The OAuth endpoints that programs call. The pages where the owner consents are in `pages`.

use axum::{
    Form, Json,
    body::Bytes,
    extract::{State, rejection::FormRejection},
    http::{HeaderMap, StatusCode, Uri},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use serde_json::{Value, json};

use crate::{
    address::INSTANCE_HEADER,
    auth::oauth::{
        METADATA_PATH, OAUTH_SCOPE, OAuthError, clients,
        device::{self, DeviceAuthorizationRequest},
        token::{self, TokenRequest},
    },
    paths::{CODE_MODE_PATH, MCP_PATH},
    state::Hub,
    web::{Route, refuse_stranger, too_many_requests},
};

/// The endpoints have the paths that a client guesses when discovery fails.
pub(super) fn routes() -> Vec<Route> {
    vec![
        ("/.well-known/oauth-authorization-server", get(server_metadata)),
        ("/register", post(register)),
        (device::START_PATH, post(start_device_flow)),
        ("/token", post(issue_token)),
        ("/revoke", post(revoke_token)),
        (METADATA_PATH, get(resource_metadata)),
        ("/.well-known/oauth-protected-resource/mcp", get(resource_metadata)),
        ("/.well-known/oauth-protected-resource/mcp/code", get(resource_metadata)),
    ]
}

async fn register(body: Bytes) -> Result<(StatusCode, Json<Value>), OAuthError> {
    Ok((StatusCode::CREATED, Json(clients::register(&body)?)))
}

async fn start_device_flow(
    State(hub): State<Hub>,
    headers: HeaderMap,
    form: Result<Form<DeviceAuthorizationRequest>, FormRejection>,
) -> Result<Response, OAuthError> {
    if let Err(wait) = hub.rate_limits.spend_as_stranger() {
        return Ok(too_many_requests(wait));
    }
    Ok(Json(device::start(&hub, &headers, form.ok().map(|Form(request)| request)).await?).into_response())
}

type TokenForm = Result<Form<TokenRequest>, FormRejection>;

/// Only failures count against the strangers' rate, so that strangers cannot keep an app from refreshing.
async fn issue_token(State(hub): State<Hub>, form: TokenForm) -> Response {
    match async { token::issue(&hub, &token_request(form)?).await }.await {
        Ok(tokens) => Json(tokens).into_response(),
        Err(error) => refuse_stranger(&hub, error),
    }
}

async fn revoke_token(State(hub): State<Hub>, form: TokenForm) -> Result<Json<Value>, OAuthError> {
    token::revoke(&hub, &token_request(form)?).await?;
    Ok(Json(json!({})))
}

fn token_request(form: TokenForm) -> Result<TokenRequest, OAuthError> {
    let description = "the body is application/x-www-form-urlencoded, with each parameter once";
    form.map(|Form(request)| request).map_err(|_| OAuthError::new("invalid_request", description))
}

impl IntoResponse for OAuthError {
    fn into_response(self) -> Response {
        let is_temporary = self.code == "temporarily_unavailable";
        let status = if is_temporary { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::BAD_REQUEST };
        (status, Json(json!({ "error": self.code, "error_description": self.description }))).into_response()
    }
}

/// The protected resource's metadata of RFC 9728, which a 401 points clients to.
async fn resource_metadata(State(hub): State<Hub>, uri: Uri, headers: HeaderMap) -> impl IntoResponse {
    let origin = hub.addresses.origin_of(&headers);
    let path = if uri.path().ends_with(CODE_MODE_PATH) { CODE_MODE_PATH } else { MCP_PATH };
    let metadata = json!({
        "resource": format!("{origin}{path}"),
        "resource_name": "tieline",
        "authorization_servers": [origin],
        "scopes_supported": [OAUTH_SCOPE],
        "bearer_methods_supported": ["header"],
    });
    ([(INSTANCE_HEADER, hub.instance_id())], Json(metadata))
}

/// The authorization server's metadata of RFC 8414.
async fn server_metadata(State(hub): State<Hub>, headers: HeaderMap) -> Json<Value> {
    let origin = hub.addresses.origin_of(&headers);
    Json(json!({
        "issuer": origin,
        "authorization_endpoint": format!("{origin}/authorize"),
        "token_endpoint": format!("{origin}/token"),
        "registration_endpoint": format!("{origin}/register"),
        "device_authorization_endpoint": format!("{origin}{}", device::START_PATH),
        "revocation_endpoint": format!("{origin}/revoke"),
        "scopes_supported": [OAUTH_SCOPE],
        "response_types_supported": ["code"],
        "grant_types_supported": ["authorization_code", "refresh_token", device::GRANT_TYPE],
        "code_challenge_methods_supported": ["S256"],
        "token_endpoint_auth_methods_supported": ["none"],
        "revocation_endpoint_auth_methods_supported": ["none"],
        "client_id_metadata_document_supported": true,
        "authorization_response_iss_parameter_supported": true,
    }))
}
