//! The routes that send a browser to the team's sign-in provider, and take it back.

use std::sync::Arc;

use axum::{
    Extension,
    extract::{Query, State},
    http::HeaderMap,
    response::{IntoResponse, Redirect, Response},
    routing::get,
};
use serde::Deserialize;
use tieline_core::Refusal;

use super::{
    frame::ErrorPage,
    sign_in::{redirect_signed_in, set_cookies},
};
use crate::{
    auth::{
        OidcClient,
        sso::{self, ProviderResponse},
    },
    state::Hub,
    web::Route,
};

pub(super) const PATH: &str = "/sso";

/// The client for the team's provider, if the hub has one.
type ConfiguredClient = Extension<Option<Arc<OidcClient>>>;

pub(super) fn routes(hub: &Hub) -> [Route; 2] {
    let client: ConfiguredClient = Extension(hub.settings.provider.clone().map(OidcClient::new).map(Arc::new));
    [(PATH, get(start).layer(client.clone())), (sso::CALLBACK_PATH, get(finish).layer(client))]
}

#[derive(Deserialize)]
struct StartQuery {
    #[serde(default)]
    next: String,
}

async fn start(
    State(hub): State<Hub>,
    Extension(client): ConfiguredClient,
    headers: HeaderMap,
    Query(StartQuery { next }): Query<StartQuery>,
) -> Result<Response, ErrorPage> {
    let client = client.ok_or_else(no_provider)?;
    let (url, cookie) = sso::start(&hub, &client, &headers, &next).await?;
    Ok((set_cookies(vec![cookie]), Redirect::to(url.as_str())).into_response())
}

async fn finish(
    State(hub): State<Hub>,
    Extension(client): ConfiguredClient,
    headers: HeaderMap,
    Query(response): Query<ProviderResponse>,
) -> Result<Response, ErrorPage> {
    let client = client.ok_or_else(no_provider)?;
    Ok(redirect_signed_in(sso::finish(&hub, &client, &headers, response).await?))
}

fn no_provider() -> Refusal {
    Refusal::not_found("this hub has no sign-in provider")
}
