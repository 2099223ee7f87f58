mod convergence;
mod members;
mod netflix;
mod restarts;
