//! Calls to an app's accessible objects over AT-SPI's bus.

use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Serialize, de::DeserializeOwned};
use tokio::time::timeout;
use zbus::{
    Connection, OwnedObjectPath, OwnedVariant,
    wire::{DynamicType, Type},
};

/// How long one call may take before its app counts as frozen.
const CALL_TIMEOUT: Duration = Duration::from_secs(1);

/// An app's bus name, and an object's path in it.
pub type AccessibleAddress = (String, OwnedObjectPath);

pub async fn call<T: DeserializeOwned + Type>(
    bus: &Connection,
    at: &AccessibleAddress,
    method: &str,
    body: &(impl Serialize + DynamicType),
) -> Result<T> {
    let (interface, method) = method.rsplit_once('.').context("a method has an interface")?;
    let interface = if interface.contains('.') { interface.into() } else { format!("org.a11y.atspi.{interface}") };
    let reply =
        timeout(CALL_TIMEOUT, bus.call_method(Some(at.0.as_str()), &at.1, Some(interface.as_str()), method, body))
            .await??;
    Ok(reply.body().deserialize()?)
}

pub async fn property<T: TryFrom<OwnedVariant>>(
    bus: &Connection,
    at: &AccessibleAddress,
    interface: &str,
    name: &str,
) -> Result<T> {
    let value: OwnedVariant =
        call(bus, at, "org.freedesktop.DBus.Properties.Get", &(format!("org.a11y.atspi.{interface}"), name)).await?;
    value.try_into().ok().context("the property has another type")
}

pub async fn state(bus: &Connection, at: &AccessibleAddress) -> Result<u64> {
    let halves: Vec<u32> = call(bus, at, "Accessible.GetState", &()).await?;
    Ok(halves.iter().rev().fold(0, |bits, half| bits << 32 | u64::from(*half)))
}

pub fn registry(path: &str) -> AccessibleAddress {
    ("org.a11y.atspi.Registry".into(), path.try_into().expect("a valid path"))
}
