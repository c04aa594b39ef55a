"""The engines that start the two apps. No other part of `absa_fl` imports the apps."""
