//! Which fields an agent's answer can have.

use super::Agent;
use crate::template::Shape;

/// The answer is that of the agent `name`, or of one that its task is handed to.
pub(crate) fn answer_shape(name: &str, team: &[Agent]) -> Shape {
    let mut names = vec![name];
    let mut shapes = Vec::new();
    // The list grows while it is walked.
    while let Some(&name) = names.get(shapes.len()) {
        let Some(agent) = team.iter().find(|agent| agent.name() == name) else { return Shape::Any };
        shapes.push(agent.options.output_schema.clone().map_or(Shape::Text, Shape::Schema));
        for next in &agent.handoffs {
            if !names.contains(&&**next) {
                names.push(next);
            }
        }
    }
    Shape::Either(shapes)
}
