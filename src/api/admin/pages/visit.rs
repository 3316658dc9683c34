//! What every page knows of the request for it.

use std::convert::Infallible;

use axum::{extract::FromRequestParts, http::request::Parts};
use serde::{Deserialize, Serialize};

use crate::api::admin::{Admin, sign_in::Right};

/// One request for a page.
pub struct Visit {
    pub admin: Admin,
    pub may_act: bool,
    /// The order that has just led here.
    pub done: Option<Done>,
}

impl FromRequestParts<Admin> for Visit {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, admin: &Admin) -> Result<Self, Infallible> {
        Ok(Self {
            admin: admin.clone(),
            may_act: parts.extensions.get() == Some(&Right::Act),
            done: serde_urlencoded::from_str(parts.uri.query().unwrap_or_default()).ok(),
        })
    }
}

/// The query of the page that follows an order. Its words come from the store, so no link can forge them.
#[derive(Serialize, Deserialize)]
pub struct Done {
    #[serde(rename = "done")]
    pub receipt: String,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_repeat: bool,
}
