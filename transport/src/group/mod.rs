//! Groups: their members and calls, why they stall, and who survives them.

mod agreement;
mod calls;
mod diagnosis;
mod groups;
mod survey;
mod tag_counts;

pub(crate) use self::agreement::Agreement;
pub use self::agreement::Outcome;
pub(crate) use self::diagnosis::Diagnosis;
pub(crate) use self::groups::{Group, Groups};
pub(crate) use self::survey::Surveys;
pub use self::survey::{Answers, Question, SURVEY_LIMIT};
