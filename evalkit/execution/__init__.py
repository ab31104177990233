"""From the settings of one run to its episodes, in this process or in others."""
