//! Delivers one subscription's events. An attempt is recorded after it is made, so a crash repeats one under its own id.

use std::time::Duration;

use jiff::Timestamp;
use reqwest::{Method, Response, header};
use serde_json::{Value, json};
use tieline_store::{Result, hub::ListenerId};

use super::{
    Next,
    feed::Item,
    progress::{Attempt, Progress},
    signature,
    subscribe::Terms,
};
use crate::{
    outbound::{self, Fault},
    state::Hub,
};

/// `scanned` is how far there is known to be nothing new, which is not worth a write.
pub(super) async fn step(hub: &Hub, id: &ListenerId, scanned: &mut i64) -> Result<Next> {
    let Some((terms, mut progress)) = hub.store.listener::<Terms, Progress>(hub.replicas.own_id, id).await? else {
        return Ok(Next::Rest(None));
    };
    let now = Timestamp::now();
    if terms.expires.is_some_and(|expires| expires <= now) {
        return hub
            .store
            .remove_listener(id, Some(&terms))
            .await
            .map(|was_removed| if was_removed { Next::Again } else { Next::Rest(Some(super::RESPITE)) });
    }
    let rest_until = |times: [Option<Timestamp>; 2]| {
        Next::Rest(
            times
                .into_iter()
                .flatten()
                .min()
                .map(|time| Duration::try_from(now.duration_until(time)).unwrap_or_default()),
        )
    };
    if progress.stopped_under == Some(terms.renewed) {
        return Ok(rest_until([terms.expires, None]));
    }

    let soonest = progress.soonest();
    let after = match soonest {
        Some(pending) if pending.due <= now => Some(pending.seq - 1),
        _ => progress.has_room().then_some(progress.cursor.max(*scanned)),
    };
    let next = match after {
        Some(after) => terms.feed.next(hub, id.account, after).await?.inspect_err(|head| *scanned = *head).ok(),
        None => None,
    };
    let Some(item) = next else { return Ok(rest_until([terms.expires, soonest.map(|pending| pending.due)])) };

    let attempt = deliver(hub, id, &terms, &item, progress.watermark(Some(item.seq))).await;
    hub.metrics.count_delivery(matches!(attempt, Attempt::Delivered));
    progress.record(item.seq, &attempt, Timestamp::now(), rand::random_range(0.9..1.1));
    if progress.is_hopeless(terms.expires.is_some()) {
        tracing::warn!("{} is given up, since its receiver has only failed for a long time", id.id);
        if terms.expires.is_none() {
            return hub.store.remove_listener(id, None::<&Terms>).await.map(|_| Next::Again);
        }
        (progress.stopped_under, progress.streak) = (Some(terms.renewed), None);
    }
    hub.store.put_progress(hub.replicas.own_id, id, &progress).await.map(|_| Next::Again)
}

async fn deliver(hub: &Hub, id: &ListenerId, terms: &Terms, item: &Item, cursor: i64) -> Attempt {
    let body = json!({ "eventId": item.id, "name": terms.feed.name(), "timestamp": item.at, "data": item.data, "cursor": cursor.to_string() });
    match post(hub, &id.id, terms, &item.id, &body).await {
        Ok(response) if matches!(response.status().as_u16(), 410 | 413) => Attempt::Rejected,
        Ok(response) => {
            let seconds =
                response.headers().get(header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
            let retry_after = seconds.map(Duration::from_secs);
            outbound::succeeded(response)
                .map_or_else(|fault| Attempt::Failed { fault, retry_after }, |_| Attempt::Delivered)
        }
        Err(fault) => Attempt::Failed { fault, retry_after: None },
    }
}

/// One POST, signed afresh.
pub(super) async fn post(
    hub: &Hub,
    subscription: &str,
    terms: &Terms,
    message: &str,
    body: &Value,
) -> std::result::Result<Response, Fault> {
    let (now, body) = (Timestamp::now(), body.to_string());
    let (time, old) = (
        now.as_second().to_string(),
        terms.old_secret.iter().filter(|(_, until)| now < *until).map(|(secret, _)| secret),
    );
    let signatures: Vec<_> = [&terms.secret]
        .into_iter()
        .chain(old)
        .map(|secret| signature::sign(secret, message, &time, body.as_bytes()))
        .collect();
    let headers = [
        ("content-type", "application/json"),
        ("webhook-id", message),
        ("webhook-timestamp", &time),
        ("webhook-signature", &signatures.join(" ")),
        ("x-mcp-subscription-id", subscription),
    ];
    let fill = |request: reqwest::RequestBuilder| {
        headers.iter().fold(request, |request, (name, value)| request.header(*name, *value)).body(body)
    };
    hub.outbound.send(Method::POST, &terms.url, fill).await
}
