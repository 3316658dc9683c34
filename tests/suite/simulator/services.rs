//! Routes a request, and answers for Keystone.

use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{Answer, Asked, Cloud};

pub const OTHER_PROJECT: &str = "other-project";
const UNAUTHORIZED: &str = "The request you have made requires authentication.";

fn unauthorized(message: &str) -> Answer {
    (
        401,
        json!({ "error": { "code": 401, "title": "Unauthorized", "message": message } }),
    )
}

impl Cloud {
    pub(super) fn answer(&mut self, asked: &Asked) -> Answer {
        let path: Vec<_> = asked.path.iter().map(String::as_str).collect();
        let version = |id: &str, href: String| {
            json!({
                "id": id, "status": "CURRENT", "links": [{ "rel": "self", "href": href }]
            })
        };
        let here = format!("{}/{}", self.url, path.join("/"));
        match path[..] {
            ["v3", "auth", "tokens"] => self.sign_in(&asked.body["auth"]),
            ["kubernetes", cluster, ref rest @ ..] => self.kubernetes(cluster, rest, asked),
            ["image", _] => (
                300,
                json!({ "versions": [version("v2.7", format!("{here}/v2/"))] }),
            ),
            ["network", _] => (
                200,
                json!({ "versions": [version("v2.0", format!("{here}/v2.0/"))] }),
            ),
            ["compute", region] | ["compute", region, "v2.1"] => {
                let mut version = version("v2.1", format!("{}/compute/{region}/v2.1/", self.url));
                version["version"] = self.newest_microversion.into();
                version["min_version"] = "2.1".into();
                (
                    200,
                    if path.len() == 2 {
                        json!({ "versions": [version] })
                    } else {
                        json!({ "version": version })
                    },
                )
            }
            _ if self
                .tokens
                .get(&asked.token)
                .is_none_or(|expiry| *expiry < Instant::now()) =>
            {
                unauthorized(UNAUTHORIZED)
            }
            ["v3", "users", _, "application_credentials", _] => (
                200,
                json!({ "application_credential": { "expires_at": self.credential_expiry } }),
            ),
            ["image", _, "v2", "images", ref rest @ ..] => self.glance(rest, asked),
            ["network", _, "v2.0", collection] => self.neutron(collection, asked),
            ["compute", region, "v2.1", ref rest @ ..] if self.lists_compute_bare => {
                self.nova(region, rest, asked)
            }
            ["compute", region, "v2.1", "project", ref rest @ ..] if !rest.is_empty() => {
                self.nova(region, rest, asked)
            }
            // Its servers are kept as if they were in a region of their own.
            ["compute", _, "v2.1", OTHER_PROJECT, ref rest @ ..] if !rest.is_empty() => {
                self.nova(OTHER_PROJECT, rest, asked)
            }
            _ => (
                404,
                json!({ "message": "The resource could not be found.<br /><br />\n\n\n", "code": "404 Not Found" }),
            ),
        }
    }

    fn sign_in(&mut self, auth: &Value) -> Answer {
        let user = &auth["identity"]["password"]["user"];
        let application = &auth["identity"]["application_credential"];
        let project = &auth["scope"]["project"];
        if application.is_object() && project.is_object() {
            return unauthorized(
                "Error authenticating with application credential: Application credentials cannot request a scope.",
            );
        }
        let is_user = user["name"] == "user-lab"
            && user["password"] == *self.password
            && (project["id"] == "project"
                || project["id"] == OTHER_PROJECT
                || project["name"] == "0123456789012345");
        if !is_user
            && (application["id"] != "application" || application["secret"] != "application-secret")
        {
            return unauthorized(UNAUTHORIZED);
        }
        let project = project["id"].as_str().unwrap_or("project");
        let token = uuid::Uuid::new_v4().to_string();
        self.tokens
            .insert(token.clone(), Instant::now() + self.token_life);

        let service = |kind: &str, regions: &[&str], tail: &str| {
            let endpoint = |region: &&str| {
                json!({
                    "interface": "public", "region": region, "url": format!("{}/{kind}/{region}{tail}", self.url)
                })
            };
            json!({ "type": kind, "endpoints": regions.iter().map(endpoint).collect::<Value>() })
        };
        let regions = self.regions.clone();
        let version = if self.lists_compute_bare {
            String::new()
        } else {
            format!("/v2.1/{project}")
        };
        let catalog = [
            service("compute", &regions, &version),
            service("image", &regions, ""),
            service("network", &regions, ""),
            service("object-store", &["GRA"], ""),
        ];
        let holder = json!({ "id": "user", "name": "user-lab", "password_expires_at": self.credential_expiry.as_ref().filter(|_| is_user) });
        let application = (!is_user).then(|| json!({ "id": "application", "name": "fleet" }));
        let now = Timestamp::now();
        let expiry = (Timestamp::now() + self.token_life).to_string();
        let expiry = if is_user {
            &expiry
        } else {
            expiry.trim_end_matches('Z')
        };
        (
            201,
            json!({
                "x-subject-token": token, "token": { "issued_at": now.to_string(), "expires_at": expiry,
                "catalog": catalog,
                        "user": holder,
                        "application_credential": application, "project": { "id": project } }
            }),
        )
    }
}
