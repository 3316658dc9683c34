//! An OpenStack service's answer, and the class of fault that each bad one is.

use std::{collections::HashMap, time::Duration};

use bytes::Bytes;
use jiff::{Timestamp, civil::DateTime, fmt::rfc2822, tz::TimeZone};
use reqwest::{RequestBuilder, StatusCode, header::HeaderMap};
use serde::de::DeserializeOwned;
use serde_json::{Value, value::RawValue};

use super::Service;
use crate::{
    activities::{Outcome, with_causes},
    domain::{
        Millis,
        code::Code,
        fault::{Class, Fault},
        server,
    },
};

const MAX_RETRY_AFTER_SECONDS: u64 = 60;

/// The words with which Nova names the schema rule that a value broke.
const SCHEMA_RULES: [&str; 4] = [
    "is too long",
    "is too short",
    "is a required property",
    "does not match",
];

pub struct Reply {
    service: Service,
    pub status: StatusCode,
    headers: HeaderMap,
    body: Bytes,
}

impl Reply {
    /// Sends the request. Fails only if no complete answer came, whatever the status.
    pub async fn fetch(service: Service, request: RequestBuilder) -> Outcome<Self> {
        let failed = |error: reqwest::Error| network_fault(service, error);
        let response = request.send().await.map_err(failed)?;
        let status = response.status();
        let headers = response.headers().clone();
        Ok(Self {
            service,
            status,
            headers,
            body: response.bytes().await.map_err(failed)?,
        })
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// The time of the reply, on the service's own clock.
    pub fn date(&self) -> Option<Millis> {
        let date = rfc2822::parse(self.header("date")?).ok()?;
        date.timestamp().as_millisecond().try_into().ok()
    }

    pub fn retry_after(&self) -> Option<Duration> {
        let seconds: u64 = self.header("retry-after")?.trim().parse().ok()?;
        Some(Duration::from_secs(seconds.min(MAX_RETRY_AFTER_SECONDS)))
    }

    pub fn check(&self) -> Outcome {
        if self.status.is_success() {
            Ok(())
        } else {
            Err(self.fault())
        }
    }

    /// The whole body of a successful reply.
    pub fn json<T: DeserializeOwned>(&self) -> Outcome<T> {
        self.check()?;
        serde_json::from_slice(&self.body).map_err(|_| self.unreadable())
    }

    /// One field of a successful reply's body.
    pub fn part<T: DeserializeOwned>(&self, name: &str) -> Outcome<T> {
        let parts: HashMap<String, Box<RawValue>> = self.json()?;
        parts
            .get(name)
            .and_then(|part| serde_json::from_str(part.get()).ok())
            .ok_or_else(|| self.unreadable())
    }

    fn unreadable(&self) -> Fault {
        let cause = format!(
            "{} answered {} with a body that we cannot read",
            self.service,
            self.status.as_u16()
        );
        Fault::new(Class::OutcomeUnknown, Code::CloudUnavailable, cause)
    }

    /// The service's own words, without any part of our request that it quotes.
    pub fn message(&self) -> String {
        let body: Value = serde_json::from_slice(&self.body).unwrap_or_default();
        let wrapped = body
            .as_object()
            .into_iter()
            .flat_map(|fields| fields.values());
        let message = [&body]
            .into_iter()
            .chain(wrapped)
            .find_map(|part| part["message"].as_str());
        let message = message
            .or(self.status.canonical_reason())
            .unwrap_or("no reason");
        match message.split_once(". Value: ") {
            Some((field, rest)) => {
                let rule = SCHEMA_RULES.into_iter().find(|rule| rest.contains(rule));
                rule.map_or_else(|| field.into(), |rule| format!("{field}: a value {rule}"))
            }
            None => message.split("<br").next().unwrap_or_default().into(),
        }
    }

    pub fn fault(&self) -> Fault {
        let message = self.message();
        let mentions = |words: &str| message.to_lowercase().contains(words);
        let (class, code) = match self.status.as_u16() {
            429 => (Class::Throttled(self.retry_after()), Code::RateLimited),
            403 | 409 | 413 if server::is_quota_error(&message) => {
                (Class::NoCapacity, Code::OverQuota)
            }
            400 | 409 if mentions("no more ip addresses") || mentions("no fixed ip") => {
                (Class::NoCapacity, Code::NoStock)
            }
            401 => (Class::Transient, Code::BadCredentials),
            404 => (Class::Transient, Code::ServerMissing),
            409 if mentions("is locked") => (Class::Rejected, Code::ServerLocked),
            409 if mentions("possible networks") => (Class::Rejected, Code::UnknownNetwork),
            409 => (Class::Transient, Code::ServerBusy),
            400 if mentions("key_name") => (Class::Rejected, Code::UnknownKeyPair),
            400..=407 | 410..=498 => (Class::Rejected, Code::CloudRefused),
            _ => (Class::OutcomeUnknown, Code::CloudUnavailable),
        };
        let request = self
            .header("x-openstack-request-id")
            .map(|id| format!(" (request {id})"))
            .unwrap_or_default();
        let message = message.trim_end_matches(['.', ' ']);
        Fault::new(
            class,
            code,
            format!(
                "{} answered {}: {message}{request}",
                self.service,
                self.status.as_u16()
            ),
        )
    }
}

fn network_fault(service: Service, error: reqwest::Error) -> Fault {
    // Only a connection that never opened proves that nothing was sent.
    let class = if error.is_connect() {
        Class::Transient
    } else {
        Class::OutcomeUnknown
    };
    let place = error
        .url()
        .map(|url| format!(" at {}", url.authority()))
        .unwrap_or_default();
    let causes = with_causes(&error.without_url());
    if let Some((_, why)) = causes.split_once("invalid peer certificate: ") {
        let why = why.replace("UnknownIssuer", "no CA that we know signed it");
        let cause = format!("the TLS certificate of {service}{place} is not trusted: {why}");
        return Fault::transient(Code::UntrustedCertificate, cause);
    }
    Fault::new(
        class,
        Code::CloudUnavailable,
        format!("{service}{place} did not answer: {causes}"),
    )
}

/// OpenStack's times are UTC, whether or not they say so.
pub fn parse_time(text: &str) -> Option<Millis> {
    let timestamp = text.parse::<Timestamp>().ok().or_else(|| {
        let unzoned: DateTime = text.parse().ok()?;
        TimeZone::UTC.to_timestamp(unzoned).ok()
    })?;
    timestamp.as_millisecond().try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn recorded(name: &str) -> Fault {
        let path = format!(
            "{}/tests/openstack-lab/replies/{name}.json",
            env!("CARGO_MANIFEST_DIR")
        );
        let exchange: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
        let status =
            StatusCode::from_u16(exchange["status"].as_u64().unwrap().try_into().unwrap()).unwrap();
        Reply {
            service: Service::Compute,
            status,
            headers: HeaderMap::new(),
            body: exchange["body"].to_string().into(),
        }
        .fault()
    }

    #[test]
    fn real_refusals_get_the_response_that_they_need() {
        for (name, class, code) in [
            ("create-over-quota", Class::NoCapacity, Code::OverQuota),
            (
                "create-no-network-2.1",
                Class::Rejected,
                Code::UnknownNetwork,
            ),
            (
                "create-unknown-keypair",
                Class::Rejected,
                Code::UnknownKeyPair,
            ),
            ("create-unknown-image", Class::Rejected, Code::CloudRefused),
            ("delete-locked", Class::Rejected, Code::ServerLocked),
            (
                "metadata-while-building",
                Class::Transient,
                Code::ServerBusy,
            ),
            ("server-missing", Class::Transient, Code::ServerMissing),
            ("token-expired", Class::Transient, Code::BadCredentials),
            ("microversion-too-new", Class::Rejected, Code::CloudRefused),
        ] {
            let fault = recorded(name);
            assert_eq!((fault.class, fault.code), (class, code), "{name}");
        }
    }

    #[test]
    fn a_quoted_request_is_dropped() {
        assert_eq!(
            recorded("create-tags-2.51").cause(),
            "Nova answered 400: Invalid input for field/attribute server"
        );
        assert!(
            recorded("create-metadata-too-long")
                .cause()
                .ends_with("attribute owner: a value is too long")
        );
    }

    #[test]
    fn a_time_with_no_zone_is_utc() {
        assert_eq!(parse_time("1970-01-01T00:00:02.500000"), Some(2500));
        assert_eq!(parse_time("1970-01-01T00:00:02Z"), Some(2000));
    }
}
