//! Checks agent control, the one switch that shuts every app out of an account.

use tieline_core::{Reader, Refusal, Scope};
use tieline_store::{HubStore, hub::Credential};

/// Refuses the caller while agent control is off.
pub(crate) async fn check(store: &HubStore, caller: &Credential, reader: Reader) -> Result<(), Refusal> {
    refuse_unless(is_exempt(caller, reader) || store.agent_control(caller.account).await?)
}

/// Checks a caller that was let in a while ago, and whose token may since have been revoked.
pub(crate) async fn check_again(store: &HubStore, caller: &Credential, reader: Reader) -> Result<(), Refusal> {
    let revoked = || Refusal::forbidden("this token was revoked").with_advice("the owner can make another");
    refuse_unless(store.control_if_live(caller).await?.ok_or_else(revoked)? || is_exempt(caller, reader))
}

/// The owner's token counts as the owner only outside a chat.
fn is_exempt(caller: &Credential, reader: Reader) -> bool {
    matches!(caller.scope, Scope::Owner | Scope::Machine) && reader == Reader::Person
}

fn refuse_unless(is_allowed: bool) -> Result<(), Refusal> {
    if is_allowed {
        return Ok(());
    }
    // The advice names the owner to every reader, since a person who gets this refusal has an app's token.
    Err(Refusal::forbidden("agent control is off, so nothing was done")
        .with_advice("only the owner can turn it on, with `tieline control on`"))
}
