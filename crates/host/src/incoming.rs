//! A send as it arrives from the hub, for whichever supervisor takes it.

use tieline_core::{Order, SendId, Sender};

pub(crate) struct IncomingSend {
    pub id: SendId,
    pub order: Order,
    pub from: Sender,
}
