"""Running functions of arrays on all devices, and on more rows than the devices hold."""
