//! Which sends each kind of supervisor must not get.

use tieline_core::{Order, Refusal, link::SupervisorKind};

use super::OutsideSupervisor;
use crate::incoming::IncomingSend;

impl OutsideSupervisor {
    /// Returns the refusal of a send that a machine with this kind of supervisor must not take.
    pub fn refusal_of(&self, send: &IncomingSend, kind: SupervisorKind) -> Option<Refusal> {
        Some(match kind {
            SupervisorKind::Builtin | SupervisorKind::Openclaw | SupervisorKind::Off if send.from.ledger_only => {
                let message = format!("this machine's supervisor is {kind}, not the work ledger, so nothing was done");
                Refusal::forbidden(message).with_advice("use a chat app's own host tools")
            }
            SupervisorKind::Off => Refusal::forbidden("this machine's supervisor is off")
                .with_command("turn one on", "tieline agent supervisor builtin"),
            SupervisorKind::Openclaw | SupervisorKind::Ledger
                if matches!(send.order, Order::Request { attempts: Some(2..), .. }) =>
            {
                Refusal::conflict(format!("this machine's supervisor is {kind}, which runs no race"))
                    .with_advice("leave `attempts` out")
            }
            SupervisorKind::Openclaw | SupervisorKind::Ledger if !send.order.after().is_empty() => {
                Refusal::conflict(format!("this machine's supervisor is {kind}, which orders its own work"))
                    .with_advice("leave `after` out, and say in the text what has to come first")
            }
            SupervisorKind::Openclaw | SupervisorKind::Ledger if send.order.has_choices() => {
                Refusal::conflict(format!("this machine's supervisor is {kind}, which makes its own choices"))
                    .with_advice("say in the text which worker, model, effort, mode or base you want")
            }
            SupervisorKind::Openclaw | SupervisorKind::Ledger if !send.order.files().is_empty() => {
                Refusal::conflict(format!("this machine's supervisor is {kind}, which takes no files"))
                    .with_advice("put what matters in the text")
            }
            _ if send.order.names_a_number() && self.has_started_over_since(send.from.seen) => Refusal::conflict(
                "this machine's task and question ids have started over since this was sent, so it could have \
                     reached the wrong one",
            )
            .with_advice("look them up again"),
            _ => return send.order.validate().err(),
        })
    }
}
