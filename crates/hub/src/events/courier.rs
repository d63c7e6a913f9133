//! Delivers one subscription's events. An attempt is recorded after it is made, so a crash repeats one under its own
//! id.

use std::time::Duration;

use jiff::Timestamp;
use reqwest::{Method, Response};
use serde_json::{Value, json};
use tieline_store::{Result, hub::ListenerId};

use super::{
    ListenerStep,
    feed::FeedEvent,
    progress::{DeliveryAttempt, DeliveryProgress},
    signature,
    subscribe::SubscriptionTerms,
};
use crate::{
    outbound::{self, OutboundError},
    state::Hub,
};

/// Makes the next delivery that is due, if there is one. `scanned_up_to` is a cursor up to which there is known to be
/// nothing new, which is not worth a write.
pub(super) async fn step(hub: &Hub, id: &ListenerId, scanned_up_to: &mut i64) -> Result<ListenerStep> {
    let Some((terms, mut progress)) =
        hub.store.listener::<SubscriptionTerms, DeliveryProgress>(hub.replicas.own_id, id).await?
    else {
        return Ok(ListenerStep::Rest(None));
    };
    let now = Timestamp::now();
    if terms.expires.is_some_and(|expires| expires <= now) {
        return hub.store.remove_listener(id, Some(&terms)).await.map(|was_removed| {
            if was_removed { ListenerStep::Again } else { ListenerStep::Rest(Some(super::DATABASE_RETRY_DELAY)) }
        });
    }
    let sleep_until_earliest = |times: [Option<Timestamp>; 2]| {
        ListenerStep::Rest(
            times
                .into_iter()
                .flatten()
                .min()
                .map(|time| Duration::try_from(now.duration_until(time)).unwrap_or_default()),
        )
    };
    if progress.stopped_under == Some(terms.renewed) {
        return Ok(sleep_until_earliest([terms.expires, None]));
    }

    let next_retry = progress.next_retry();
    let after = match next_retry {
        Some(pending) if pending.due <= now => Some(pending.seq - 1),
        _ => progress.has_room().then_some(progress.cursor.max(*scanned_up_to)),
    };
    let next = match after {
        Some(after) => terms.feed.next(hub, id.account, after).await?.inspect_err(|head| *scanned_up_to = *head).ok(),
        None => None,
    };
    let Some(event) = next else {
        return Ok(sleep_until_earliest([terms.expires, next_retry.map(|pending| pending.due)]));
    };

    let attempt = deliver(hub, id, &terms, &event, progress.watermark(Some(event.seq))).await;
    hub.metrics.count_delivery(matches!(attempt, DeliveryAttempt::Delivered));
    progress.record(event.seq, &attempt, Timestamp::now(), rand::random_range(0.9..1.1));
    if progress.should_give_up(terms.expires.is_some()) {
        tracing::warn!("{} is given up, since its receiver has only failed for a long time", id.id);
        if terms.expires.is_none() {
            return hub.store.remove_listener(id, None::<&SubscriptionTerms>).await.map(|_| ListenerStep::Again);
        }
        progress.stopped_under = Some(terms.renewed);
        progress.streak = None;
    }
    hub.store.put_progress(hub.replicas.own_id, id, &progress).await.map(|_| ListenerStep::Again)
}

async fn deliver(
    hub: &Hub,
    id: &ListenerId,
    terms: &SubscriptionTerms,
    event: &FeedEvent,
    cursor: i64,
) -> DeliveryAttempt {
    let body = json!({
        "eventId": event.id,
        "name": terms.feed.name(),
        "timestamp": event.at,
        "data": event.data,
        "cursor": cursor.to_string()
    });
    match post(hub, &id.id, terms, &event.id, &body).await {
        Ok(response) if matches!(response.status().as_u16(), 410 | 413) => DeliveryAttempt::Rejected,
        Ok(response) => {
            let retry_after = outbound::retry_after(&response);
            outbound::succeeded(response)
                .map_or_else(|fault| DeliveryAttempt::Failed { fault, retry_after }, |_| DeliveryAttempt::Delivered)
        }
        Err(fault) => DeliveryAttempt::Failed { fault, retry_after: None },
    }
}

/// Posts one message to a subscription's callback, signed afresh.
pub(super) async fn post(
    hub: &Hub,
    subscription: &str,
    terms: &SubscriptionTerms,
    message: &str,
    body: &Value,
) -> std::result::Result<Response, OutboundError> {
    let now = Timestamp::now();
    let body = body.to_string();
    let time = now.as_second().to_string();
    let old_secret = terms.old_secret.iter().filter(|(_, until)| now < *until).map(|(secret, _)| secret);
    let signatures: Vec<_> = [&terms.secret]
        .into_iter()
        .chain(old_secret)
        .map(|secret| signature::sign(secret, message, &time, body.as_bytes()))
        .collect();
    let headers = [
        ("content-type", "application/json"),
        ("webhook-id", message),
        ("webhook-timestamp", &time),
        ("webhook-signature", &signatures.join(" ")),
        ("x-mcp-subscription-id", subscription),
    ];
    let build_request = |request: reqwest::RequestBuilder| {
        headers.iter().fold(request, |request, (name, value)| request.header(*name, *value)).body(body)
    };
    hub.outbound.send(Method::POST, &terms.url, build_request).await
}
