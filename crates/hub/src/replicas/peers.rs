//! What replicas ask each other directly: a query for a machine that is linked there, and a viewer's connection.
//!
//! They listen for it over TLS, apart from the hub's own port, so that no load balancer leads here, and sign in with a key that
//! comes from their database.

use std::time::Duration;

use axum::{
    Json, Router,
    extract::{DefaultBodyLimit, Path, Request, State, WebSocketUpgrade},
    http::{HeaderMap, Method, StatusCode, header},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use hyper_util::rt::TokioIo;
use reqwest::RequestBuilder;
use serde_json::Value;
use tieline_core::{
    AccountId, Name, Refusal,
    link::{self, AnyQuery},
};
use tieline_store::hub::ReplicaId;

use crate::{
    Hub, auth,
    http::{Failure, failure},
};

/// Just over what a machine is given.
const PATIENCE: Duration = Duration::from_secs(60);

pub(super) fn router(hub: &Hub) -> Router {
    Router::new()
        .route("/query/{account}/{machine}", post(answer))
        .route("/relay/{account}/{machine}", get(take_relay))
        .layer(DefaultBodyLimit::max(link::MESSAGE_BYTES))
        .layer(middleware::from_fn_with_state(hub.clone(), sign_in))
        .with_state(hub.clone())
}

async fn sign_in(State(hub): State<Hub>, request: Request, next: Next) -> Result<Response, Failure> {
    if auth::bearer(request.headers()).map(auth::hash) != Some(auth::hash(&hub.key("peers"))) {
        return Err(failure(StatusCode::UNAUTHORIZED, "this port is for the hub's own replicas"));
    }
    Ok(next.run(request).await)
}

async fn answer(
    State(hub): State<Hub>,
    Path((account, machine)): Path<(AccountId, Name)>,
    Json(query): Json<AnyQuery>,
) -> Json<Result<Value, Refusal>> {
    Json(match hub.links.get(account, &machine) {
        Some(link) => link.ask(query).await,
        None => Err(Refusal::unavailable(format!("{machine} has just gone offline; try again"))),
    })
}

async fn take_relay(
    State(hub): State<Hub>,
    Path((account, machine)): Path<(AccountId, Name)>,
    headers: HeaderMap,
    upgrade: WebSocketUpgrade,
) -> Result<Response, Failure> {
    Ok(hub.links.hand_to_viewer(account, &machine, &headers, upgrade)?)
}

fn unreachable(error: impl std::fmt::Display) -> Refusal {
    tracing::warn!("another replica did not answer; check its --peer-address and the network between them: {error}");
    Refusal::unavailable("the part of the hub that the machine is linked to did not answer; try again")
}

impl Hub {
    async fn request_to(&self, replica: ReplicaId, method: Method, path: String) -> Result<RequestBuilder, Refusal> {
        let address = self.store.address_of(replica).await?.ok_or_else(|| unreachable("it has stopped"))?;
        Ok(self.peer_tls().client.request(method, format!("https://{address}{path}")).bearer_auth(self.key("peers")))
    }

    pub(crate) async fn ask_through(
        &self,
        replica: ReplicaId,
        (account, machine): (AccountId, &Name),
        query: AnyQuery,
    ) -> Result<Value, Refusal> {
        let request = self.request_to(replica, Method::POST, format!("/query/{}/{machine}", account.0)).await?;
        let response = request.timeout(PATIENCE).json(&query).send().await.and_then(|it| it.error_for_status());
        response.map_err(unreachable)?.json().await.map_err(unreachable)?
    }

    /// Passes a machine's WebSocket on, byte for byte, to the replica that has its viewer.
    pub(crate) async fn pass_relay_on(
        &self,
        replica: ReplicaId,
        (account, machine): (AccountId, &Name),
        mut request: Request,
    ) -> Result<Response, Refusal> {
        let mut headers = request.headers().clone();
        headers.remove(header::AUTHORIZATION);
        let onward = self.request_to(replica, Method::GET, format!("/relay/{}/{machine}", account.0)).await?;
        let answer = onward.headers(headers).send().await.map_err(unreachable)?;
        if answer.status() != StatusCode::SWITCHING_PROTOCOLS {
            return Err(Refusal::not_found("no viewer is waiting on that ticket"));
        }
        let (response, near) =
            ((answer.status(), answer.headers().clone()).into_response(), hyper::upgrade::on(&mut request));
        tokio::spawn(self.stopping.clone().run_until_cancelled_owned(async move {
            let (mut near, mut far) = (TokioIo::new(near.await.ok()?), answer.upgrade().await.ok()?);
            tokio::io::copy_bidirectional(&mut near, &mut far).await.ok()
        }));
        Ok(response)
    }
}
