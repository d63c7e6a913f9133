//! The device flow of RFC 8628, by which a computer joins the hub: it shows a link and a code, and the owner approves
//! once. The computer gets a credential of its own, and not a derived token.

use std::time::Duration;

use axum::http::HeaderMap;
use jiff::Timestamp;
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tieline_core::{Name, Refusal, Scope};
use tieline_store::{
    Error,
    hub::{Credential, JoinRequest},
};

use super::{OAuthError, deny};
use crate::{
    credentials::new_credential,
    operation::{Call, Effect, Operation, wait_duration},
    paths::DEVICE_PAGE_PATH,
    results::Done,
    secrets::{hash, new_token},
    state::Hub,
    tasks::supervisors,
};

pub const START_PATH: &str = "/device_authorization";
pub const GRANT_TYPE: &str = "urn:ietf:params:oauth:grant-type:device_code";
const CODE_LIFETIME: Duration = Duration::from_secs(15 * 60);
/// How many computers may be waiting at once. Anyone can ask to join, so there has to be a limit.
const WAITING_JOINS_LIMIT: i64 = 1000;
/// A code has no vowels, so that it spells nothing, and no letter that looks like a digit.
const CODE_LETTERS: &[u8] = b"BCDFGHJKLMNPQRSTVWXZ";

/// Returns a user code in its one spelling, however it was typed, or `None` if the text is not a code.
pub fn normalize_user_code(text: &str) -> Option<String> {
    let letters = text.replace(|c: char| c == '-' || c.is_whitespace(), "").to_ascii_uppercase();
    (letters.len() == 8 && letters.bytes().all(|candidate| CODE_LETTERS.contains(&candidate)))
        .then(|| format!("{}-{}", &letters[..4], &letters[4..]))
}

#[derive(Deserialize)]
pub(crate) struct DeviceAuthorizationRequest {
    scope: Scope,
    name: Name,
}

/// Stores a computer's request to join, and returns its codes. `request` is `None` if the form could not be read.
pub(crate) async fn start(
    hub: &Hub,
    headers: &HeaderMap,
    request: Option<DeviceAuthorizationRequest>,
) -> Result<Value, OAuthError> {
    let may_join = |request: &DeviceAuthorizationRequest| {
        request.scope == Scope::Machine || request.scope == supervisors::CONFINED_SCOPE
    };
    let Some(DeviceAuthorizationRequest { scope, name }) = request.filter(may_join) else {
        return deny(
            "invalid_request",
            format!(
                "the form needs a `scope`, machine or {}, and a `name` of letters, digits and . _ -",
                supervisors::CONFINED_SCOPE
            ),
        );
    };
    let letters: String = (0..8).map(|_| char::from(CODE_LETTERS[rand::random_range(..CODE_LETTERS.len())])).collect();
    let device_code = new_token();
    let code = normalize_user_code(&letters).expect("it is made of them");
    let now = Timestamp::now();
    let join = JoinRequest {
        hash: hash(device_code.expose_secret()),
        code,
        name,
        scope,
        expires: now + CODE_LIFETIME,
        verdict: None,
    };
    if !hub.store.add_join(&join, WAITING_JOINS_LIMIT, now).await? {
        return deny(
            "temporarily_unavailable",
            "too many computers are waiting to join (1,000); try again in a few minutes",
        );
    }
    // The owner may open the page on a phone, which may not reach the address that the computer has for the hub.
    let origin = hub.addresses.public_origin().unwrap_or_else(|| hub.addresses.origin_of(headers));
    Ok(json!({
        "device_code": device_code.expose_secret(),
        "user_code": join.code,
        "verification_uri": format!("{origin}{DEVICE_PAGE_PATH}"),
        "verification_uri_complete": format!("{origin}{DEVICE_PAGE_PATH}?user_code={}", join.code),
        "expires_in": CODE_LIFETIME.as_secs(),
        "interval": 5,
    }))
}

/// Gives a computer its token once the owner has allowed it to join, and waits up to `wait` seconds for that.
pub(super) async fn collect(hub: &Hub, device_code: &str, wait: Option<f64>) -> Result<Value, OAuthError> {
    let deadline = tokio::time::Instant::now()
        + wait_duration(wait).or(deny("invalid_request", "`wait` is a number of seconds"))?;
    let mut changes = hub.store.watch_joins();
    let (join, account) = loop {
        match hub.store.join_by_hash(&hash(device_code)).await? {
            None => return deny("invalid_grant", "the code is wrong, used or too old; start again"),
            Some(join) if join.expires <= Timestamp::now() => {
                return deny("expired_token", "nobody approved it in time; start again");
            }
            Some(JoinRequest { verdict: Some((_, false)), .. }) => return deny("access_denied", "the owner said no"),
            Some(join @ JoinRequest { verdict: Some((account, true)), .. }) => break (join, account),
            Some(_) => {}
        }
        if hub.stopping.run_until_cancelled(tokio::time::timeout_at(deadline, changes.changed())).await != Some(Ok(()))
        {
            return deny("authorization_pending", "the owner has yet to decide");
        }
    };
    let token = new_token();
    let credential = new_credential(account, join.name.clone(), join.scope, token.expose_secret());
    let is_collected = match hub.store.collect_join(&join, &credential).await {
        Err(full @ Error::OverQuota { .. }) => return deny("invalid_grant", full.to_string()),
        collected => collected?,
    };
    if !is_collected {
        return deny("invalid_grant", "the code was used, or its name has been taken since; start again");
    }
    hub.links.hang_up(account, &join.name, "another computer has joined under this machine's name").await;
    let mut answer = json!({ "access_token": token.expose_secret(), "token_type": "Bearer", "scope": join.scope });
    if let Some(expires) = credential.expires() {
        answer["expires_in"] = expires.duration_since(credential.created).as_secs().into();
    }
    Ok(answer)
}

/// Returns the request with this user code, and whether allowing it would replace a credential of the same name. The
/// inner error says why the request cannot be allowed.
pub(crate) async fn find_join(
    hub: &Hub,
    owner: &Credential,
    typed_code: &str,
) -> Result<(JoinRequest, Result<bool, Refusal>), Refusal> {
    let join = hub.store.join_by_code(&normalize_user_code(typed_code).unwrap_or_default(), Timestamp::now()).await?;
    let join = join.ok_or_else(|| {
        Refusal::not_found("no computer is waiting with that code")
            .with_advice("check it, or start again on the computer")
    })?;
    let JoinRequest { name, scope, .. } = &join;
    let same_name = hub.store.credentials(owner.account).await?.into_iter().find(|candidate| candidate.name == *name);
    let replaces = match same_name {
        Some(same_name) if same_name.scope != *scope || hub.links.find(owner.account, name).await?.is_some() => {
            Err(Refusal::conflict(format!("the name {name} is in use")).with_advice(format!(
                "start again on the computer with another --name, or first run `tieline token revoke {name}`"
            )))
        }
        Some(_) => Ok(true),
        None => match hub.store.check_room(&join, owner.account).await {
            Err(full @ Error::OverQuota { .. }) => Err(full.into()),
            checked => Ok(checked.map(|()| false)?),
        },
    };
    Ok((join, replaces))
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DecideJoin {
    pub code: String,
    pub allow: bool,
}

impl Operation for DecideJoin {
    const NAME: &str = "join_decide";
    const SCOPE: Scope = Scope::Owner;
    const EFFECT: Effect = Effect::Changes;
    type Output = Done;

    async fn run(self, call: &Call) -> Result<Done, Refusal> {
        let (join, replaces) = find_join(&call.hub, &call.caller, &self.code).await?;
        // A request that cannot be allowed is denied, so that the computer stops waiting.
        if !call.hub.store.decide_join(&join, call.caller.account, self.allow && replaces.is_ok()).await? {
            return Err(Refusal::conflict("that code has just been decided elsewhere"));
        }
        let JoinRequest { name, scope, .. } = join;
        Ok(Done::new(if self.allow {
            let earlier = if replaces? { ", in place of the earlier one of that name" } else { "" };
            format!("{name} joins as {}{earlier}. `tieline token revoke {name}` ends that.", describe_joiner(scope))
        } else {
            format!("{name} was turned away.")
        }))
    }
}

/// Says what a computer with this scope joins as.
pub(crate) fn describe_joiner(scope: Scope) -> &'static str {
    if scope == Scope::Machine { "a machine" } else { supervisors::CONFINED_HOLDER }
}
