//! Keeps each offering's free slots true to what the cloud can deliver.

use std::collections::BTreeSet;

use crate::{
    activities::Outcome,
    domain::{ids::Region, supply},
    store::offerings::Tuning,
    workflows::World,
};

/// Applies what has been learnt, and withdraws or returns slots. Gives the offerings' regions.
pub async fn tend(world: &World) -> Outcome<BTreeSet<Region>> {
    let (offerings, mut has_tuned) = (world.store.offerings().await?, false);
    for published in &offerings {
        let shape = published.offering.spec.shape(&published.learnt);
        let (strikes, room) = (published.strikes.as_ref(), published.learnt.room);
        let allowance = match published.danger() {
            Some(_) => Some(0),
            None => supply::allowance(
                strikes,
                room,
                world.timing.offering_back_off,
                published.read_at,
            ),
        };
        if shape == published.shape && allowance == published.allowance {
            continue;
        }
        world
            .store
            .tune(
                published,
                &[Tuning::Shape(&shape), Tuning::Allowance(allowance)],
            )
            .await?;
        has_tuned = true;
        let offering = published.offering.id.as_str();
        match (allowance, strikes) {
            _ if allowance == published.allowance || published.danger().is_some() => {}
            (None, _) => tracing::info!(
                offering,
                "all of the offering's free slots are listed again"
            ),
            (Some(listed @ ..=1), Some(strikes)) => {
                tracing::warn!(
                    offering,
                    listed,
                    cause = strikes.cause,
                    "the offering's free slots are withdrawn"
                );
            }
            (Some(listed), _) => tracing::info!(
                offering,
                listed,
                "the quota limits the offering's free slots"
            ),
        }
    }
    if has_tuned {
        world.store.align_slots().await?;
    }
    Ok(offerings
        .into_iter()
        .map(|published| published.shape.region)
        .collect())
}

/// Reads a region's flavors, images and quota, and notes what they mean for its offerings.
pub async fn learn(world: &World, region: &Region) -> Outcome {
    let mut offerings = world.store.offerings().await?;
    offerings.retain(|published| published.shape.region == *region);
    if offerings.is_empty() {
        return Ok(());
    }
    let cloud = &world.activities.cloud;
    let (sizes, quota) = (cloud.sizes(region).await?, cloud.quota(region).await?);
    for published in &offerings {
        let Some(&size) = sizes.get(&published.shape.flavor) else {
            continue;
        };
        let room = quota
            .room(size)
            .filter(|room| *room < published.offering.count);
        if (Some(size), room) != (published.learnt.size, published.learnt.room) {
            world
                .store
                .tune(published, &[Tuning::Size(size), Tuning::Room(room)])
                .await?;
        }
        // An image that cannot be found fails each Create, which says so.
        if let Ok(recipe) = cloud.resolve(&published.shape).await
            && published.learnt.image.as_ref() != Some(&recipe.image)
        {
            world
                .store
                .tune(published, &[Tuning::Image(&recipe.image)])
                .await?;
        }
    }
    Ok(())
}
