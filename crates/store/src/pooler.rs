//! Gets along with PgBouncer as it is set up by default.

use sqlx::{Connection, PgConnection, postgres::PgConnectOptions};
use url::Url;

use crate::Result;

/// Connects once, and returns the address that works.
///
/// sqlx names `extra_float_digits` when it connects, which PgBouncer refuses, and its `Any` driver has no way to leave
/// that out. We store no floats. The database's name comes earlier in the list of startup parameters, and an empty name
/// ends that list, so for PgBouncer the name is followed by the parameters that matter and by that end.
pub(crate) async fn working_address(address: &str) -> Result<String> {
    let refusal = match PgConnection::connect(address).await {
        Ok(connection) => return Ok(connection.close().await.map(|()| address.into())?),
        Err(error) => error,
    };
    let is_about_floats =
        refusal.as_database_error().is_some_and(|error| error.message().contains("extra_float_digits"));
    if !is_about_floats {
        return Err(refusal.into());
    }
    let Ok(mut url) = Url::parse(address) else { return Err(refusal.into()) };
    let options: PgConnectOptions = address.parse()?;
    let parameters = [
        ("client_encoding", Some("UTF8")),
        ("application_name", options.get_application_name()),
        ("options", options.get_options()),
    ];
    let listed: String =
        parameters.iter().filter_map(|(name, value)| Some(format!("{name}\0{}\0", (*value)?))).collect();
    url.query_pairs_mut()
        .append_pair("dbname", &format!("{}\0{listed}", options.get_database().unwrap_or(options.get_username())));
    PgConnection::connect(url.as_str()).await?.close().await?;
    Ok(url.into())
}
