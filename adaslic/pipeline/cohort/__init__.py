"""A cohort: finding and naming its cases, running them side by side, and reporting on them."""
