"""Ways to run the app on this machine. Only this package uses private names of Flower."""
