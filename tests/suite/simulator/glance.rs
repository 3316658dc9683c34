//! Glance.

use serde_json::{Value, json};

use super::{Answer, Asked, Cloud};

#[derive(Clone, Default)]
pub struct Image {
    pub id: String,
    pub name: String,
    pub is_hidden: bool,
    pub is_community: bool,
    pub min_disk: u32,
    pub min_ram: u32,
}

impl Image {
    pub fn named(name: &str) -> Self {
        Self {
            id: uuid::Uuid::new_v4().to_string(),
            name: name.into(),
            ..Self::default()
        }
    }

    fn shown(&self) -> Value {
        json!({
            "id": self.id, "name": self.name, "status": "active", "min_disk": self.min_disk, "min_ram": self.min_ram,
            "size": 1024, "virtual_size": null,
        })
    }
}

impl Cloud {
    pub(super) fn glance(&self, path: &[&str], asked: &Asked) -> Answer {
        if let [id] = path {
            let found = self.images.iter().find(|image| image.id == *id);
            return found.map_or((404, json!({ "message": "No image found" })), |image| {
                (200, image.shown())
            });
        }
        let name = match asked
            .query
            .get("name")
            .map(|name| name.split_once(':').unwrap_or(("eq", name)))
        {
            Some(("eq", name)) => Some(name),
            Some(_) => {
                return (
                    400,
                    json!({ "message": "Unable to filter by unknown operator" }),
                );
            }
            None => None,
        };
        let is_listed = |image: &&Image| {
            !image.is_community
                && image.is_hidden == asked.query.contains_key("os_hidden")
                && name.is_none_or(|name| name == image.name)
                && asked.query.get("id").is_none_or(|id| *id == image.id)
        };
        (
            200,
            json!({ "images": self.images.iter().filter(is_listed).map(Image::shown).collect::<Value>() }),
        )
    }
}
