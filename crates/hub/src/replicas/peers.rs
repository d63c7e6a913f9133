//! Calls the replica that has a machine's link or a task's viewer.

use std::time::Duration;

use axum::{
    extract::Request,
    http::{Method, StatusCode, header},
    response::{IntoResponse, Response},
};
use hyper_util::rt::TokioIo;
use reqwest::RequestBuilder;
use serde_json::Value;
use tieline_core::{AccountId, Name, Refusal, link::AnyQuery};
use tieline_store::hub::ReplicaId;

use super::Replicas;

/// This is just over the time that a machine is given to answer.
const QUERY_TIMEOUT: Duration = Duration::from_secs(60);

fn peer_unreachable(error: impl std::fmt::Display) -> Refusal {
    tracing::warn!("another replica did not answer; check its --peer-address and the network between them: {error}");
    Refusal::unavailable("the part of the hub that the machine is linked to did not answer").with_advice("try again")
}

impl Replicas {
    async fn request_to(&self, replica: ReplicaId, method: Method, path: String) -> Result<RequestBuilder, Refusal> {
        let address = self.store.address_of(replica).await?.ok_or_else(|| peer_unreachable("it has stopped"))?;
        Ok(self.tls().client.request(method, format!("https://{address}{path}")).bearer_auth(self.peer_token()))
    }

    /// Sends a query to a machine through the replica that has its link.
    pub async fn ask_through(
        &self,
        replica: ReplicaId,
        (account, machine): (AccountId, &Name),
        query: AnyQuery,
    ) -> Result<Value, Refusal> {
        let request = self.request_to(replica, Method::POST, format!("/query/{}/{machine}", account.0)).await?;
        let response =
            request.timeout(QUERY_TIMEOUT).json(&query).send().await.and_then(|response| response.error_for_status());
        response.map_err(peer_unreachable)?.json().await.map_err(peer_unreachable)?
    }

    /// Passes a machine's WebSocket on, byte for byte, to the replica that has its viewer.
    pub async fn pass_relay_on(
        &self,
        replica: ReplicaId,
        (account, machine): (AccountId, &Name),
        mut request: Request,
    ) -> Result<Response, Refusal> {
        let mut headers = request.headers().clone();
        headers.remove(header::AUTHORIZATION);
        let onward = self.request_to(replica, Method::GET, format!("/relay/{}/{machine}", account.0)).await?;
        let answer = onward.headers(headers).send().await.map_err(peer_unreachable)?;
        if answer.status() != StatusCode::SWITCHING_PROTOCOLS {
            return Err(Refusal::not_found("no viewer is waiting on that ticket"));
        }
        let response = (answer.status(), answer.headers().clone()).into_response();
        let machine_side = hyper::upgrade::on(&mut request);
        tokio::spawn(self.stopping.clone().run_until_cancelled_owned(async move {
            let mut machine_side = TokioIo::new(machine_side.await.ok()?);
            let mut viewer_side = answer.upgrade().await.ok()?;
            tokio::io::copy_bidirectional(&mut machine_side, &mut viewer_side).await.ok()
        }));
        Ok(response)
    }
}
