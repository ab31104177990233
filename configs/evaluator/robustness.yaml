# How much return is lost to noise, delay and changed physics?
name: robustness
