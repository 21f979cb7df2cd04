//! Jobs on hosts and networks that each test makes from namespaces. Nothing leads out of them.

mod addresses;
mod chaos;
mod containers;
mod cuts;
mod host;
mod launchers;
mod links;
mod nodes;
mod outages;
mod slurm;
mod status;
